/* Preloaded, this puts a process's monotonic clock and its sleeps on the card's virtual time. */
#include "card.h"
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (clock != CLOCK_MONOTONIC)
        return (int)syscall(SYS_clock_gettime, clock, time);
    int64_t now = card_now();
    *time = (struct timespec){now / SECOND, now % SECOND};
    return 0;
}

int nanosleep(const struct timespec *duration, struct timespec *left) {
    return card_sleep(duration->tv_sec * SECOND + duration->tv_nsec)
               ? 0
               : (int)syscall(SYS_nanosleep, duration, left);
}
