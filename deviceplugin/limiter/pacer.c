/* Holds a container to its part of the card's time.
 *
 * Card time is bought with clock time: at 20 %, a kernel of 1 ms moves `paid_until` on by 5 ms. Launches go
 * through while that moment is in the past, and at most one period can be saved up.
 *
 * A container that has run out waits for its own phase of the period. The device plugin gives neighbours
 * different phases, so busy containers take turns without talking to each other. That matters because a
 * kernel that shares the card takes longer, and would be charged for its neighbour's time. */
#include "limiter.h"

/* The state file outlives a reboot, which restarts the clock. */
void pacer_recover(void) {
    int64_t charged_at = state->charged_at;
    if (charged_at > clock_now())
        state->paid_until = state->charged_at = 0;
}

static int64_t next_turn(struct pace pace, int64_t earliest) {
    int64_t period = pace.period_ms * MILLISECOND;
    return earliest + (pace.phase_us * MICROSECOND - earliest % period + period) % period;
}

void pacer_wait(int64_t now) {
    int64_t paid_until = state->paid_until;
    if (paid_until <= now)
        return;
    for (;;) {
        struct pace pace = share_pace(now);
        if (pace.permille == 1000)
            return;
        int64_t left = next_turn(pace, paid_until) - now, period = pace.period_ms * MILLISECOND;
        if (left <= 0) {
            /* Another thread may have used up the turn. */
            paid_until = state->paid_until;
            if (paid_until <= now)
                return;
            continue;
        }
        clock_sleep(left < period ? left : period);
        int64_t woken = clock_now();
        state->throttled_ns += woken - now;
        now = woken;
    }
}

/* A negative cost is a refund. */
void pacer_charge(int64_t cost_ns) {
    if (cost_ns == 0)
        return;
    int64_t now = clock_now();
    struct pace pace = share_pace(now);
    int64_t oldest = now - pace.period_ms * MILLISECOND, price = cost_ns * 1000 / pace.permille;
    int64_t paid_until = state->paid_until;
    while (!atomic_compare_exchange_weak(&state->paid_until, &paid_until,
                                         (paid_until > oldest ? paid_until : oldest) + price)) {
    }
    atomic_store_explicit(&state->charged_at, now, memory_order_relaxed);
    state->charged_ns += cost_ns;
}
