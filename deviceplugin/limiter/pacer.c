/* Holds a container to its part of the card's time.
 *
 * Card time is bought with clock time: at 20 %, a kernel of 1 ms moves `paid_until` on by 5 ms. Launches go
 * through until the current period is spent, and an overdraft is taken from the following periods.
 *
 * Each container's periods begin at its own phase. The device plugin gives neighbours different phases, so
 * busy containers take turns without talking to each other. That matters because a kernel that shares the
 * card takes longer, and would be charged for its neighbour's time. */
#include "limiter.h"

/* The state file outlives a reboot, which restarts the clock. */
void pacer_recover(void) {
    int64_t charged_at = state->charged_at;
    if (charged_at > clock_now())
        state->paid_until = state->charged_at = 0;
}

static int64_t period_end(struct pace pace, int64_t now) {
    int64_t period = pace.period_ms * MILLISECOND;
    return now + period - (now + period - pace.phase_us * MICROSECOND) % period;
}

void pacer_wait(int64_t now) {
    for (;;) {
        struct pace pace = share_pace(now);
        int64_t end = period_end(pace, now);
        if (pace.permille == 1000 || state->paid_until < end)
            return;
        clock_sleep(end - now);
        int64_t woken = clock_now();
        state->throttled_ns += woken - now;
        now = woken;
    }
}

/* A negative cost is a refund. Half a period may be carried over, or refunds would often be lost. */
void pacer_charge(int64_t cost_ns) {
    if (cost_ns == 0)
        return;
    int64_t now = clock_now();
    struct pace pace = share_pace(now);
    int64_t oldest = period_end(pace, now) - pace.period_ms * MILLISECOND * 3 / 2;
    int64_t price = cost_ns * 1000 / pace.permille, paid_until = state->paid_until, next;
    do
        next = (paid_until > oldest ? paid_until : oldest) + price;
    while (!atomic_compare_exchange_weak(&state->paid_until, &paid_until, next));
    atomic_store_explicit(&state->charged_at, now, memory_order_relaxed);
    state->charged_ns += cost_ns;
}
