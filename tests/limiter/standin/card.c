#include "card.h"
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define QUEUE 1024
#define SLICE_NS 2000000
#define START_NS INT64_C(1000000000000)
#define NEVER INT64_MAX

struct work {
    int64_t left_ns;
    int event; /* -1 for a kernel */
};

struct process {
    bool present, waiting;
    int contexts;
    uint64_t bytes;
    int64_t served_ns;
    int64_t wake_at;       /* waiting ends at this time, */
    uint64_t wake_at_head; /* or when the queue has moved this far */
    uint64_t head, tail;
    sem_t wake;
    struct work queue[QUEUE];
    struct {
        uint64_t position;
        int64_t time;
    } events[CARD_EVENTS];
};

static struct card {
    bool ready;
    pthread_mutex_t lock;
    _Atomic int64_t now;
    int running;
    int64_t slice_left_ns;
    struct process processes[CARD_PROCESSES];
} *card;

static int file;
static struct process *self;
static pthread_once_t once = PTHREAD_ONCE_INIT;

#define EACH(process) \
    for (struct process *process = card->processes; process < card->processes + CARD_PROCESSES; process++)

static bool lock_byte(long byte, int command, short type) {
    return fcntl(file, command, &(struct flock){.l_type = type, .l_start = byte, .l_len = 1}) == 0;
}

static void forked(void) {
    self = NULL;
}

static void open_card(void) {
    const char *path = getenv("STANDIN_CARD");
    file = open(path ? path : "", O_RDWR | O_CLOEXEC);
    if (file < 0 || ftruncate(file, sizeof *card) != 0) {
        perror("set STANDIN_CARD to an empty file, or to one that other processes use as a card");
        abort();
    }
    card = mmap(NULL, sizeof *card, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    lock_byte(CARD_PROCESSES, F_SETLKW, F_WRLCK);
    if (!card->ready) {
        pthread_mutexattr_t shared;
        pthread_mutexattr_init(&shared);
        pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&card->lock, &shared);
        card->now = START_NS;
        card->ready = true;
    }
    lock_byte(CARD_PROCESSES, F_SETLK, F_UNLCK);
    pthread_atfork(NULL, NULL, forked);
}

static void reap(void) {
    EACH(process) {
        if (process->present && process != self && lock_byte(process - card->processes, F_SETLK, F_WRLCK)) {
            process->present = false;
            lock_byte(process - card->processes, F_SETLK, F_UNLCK);
        }
    }
}

static void lock(void) {
    pthread_once(&once, open_card);
    if (pthread_mutex_lock(&card->lock) == EOWNERDEAD)
        pthread_mutex_consistent(&card->lock);
    for (long index = 0; !self; index++) {
        if (index == CARD_PROCESSES)
            abort();
        if (lock_byte(index, F_SETLK, F_WRLCK)) {
            self = memset(&card->processes[index], 0, sizeof *self);
            sem_init(&self->wake, 1, 0);
            self->present = true;
        }
    }
}

static void unlock(void) {
    pthread_mutex_unlock(&card->lock);
}

static uint64_t used(void) {
    uint64_t bytes = 0;
    EACH(process) {
        bytes += process->present ? process->bytes : 0;
    }
    return bytes;
}

bool card_take(uint64_t bytes) {
    lock();
    if (bytes > CARD_BYTES - used())
        reap();
    bool fits = bytes <= CARD_BYTES - used();
    self->bytes += fits ? bytes : 0;
    unlock();
    return fits;
}

void card_give(uint64_t bytes) {
    lock();
    self->bytes -= bytes;
    unlock();
}

uint64_t card_used(void) {
    lock();
    reap();
    uint64_t bytes = used();
    unlock();
    return bytes;
}

unsigned int card_processes(unsigned int *pids, uint64_t *bytes) {
    unsigned int count = 0;
    lock();
    reap();
    EACH(process) {
        if (process->present && process->bytes) {
            pids[count] = 5000000 + (unsigned int)(process - card->processes);
            bytes[count++] = process->bytes;
        }
    }
    unlock();
    return count;
}

void card_count_contexts(int change) {
    lock();
    self->contexts += change;
    unlock();
}

static bool has_work(const struct process *process) {
    return process->present && process->head < process->tail;
}

static void retire(struct process *process) {
    for (; has_work(process) && process->queue[process->head % QUEUE].left_ns == 0; process->head++) {
        int event = process->queue[process->head % QUEUE].event;
        if (event >= 0 && process->events[event].position == process->head)
            process->events[event].time = card->now;
    }
}

/* Runs the card until a kernel or a slice ends, but not past `limit`. */
static void step(int64_t limit) {
    if (card->slice_left_ns == 0 || !has_work(&card->processes[card->running])) {
        for (int tried = 0; tried < CARD_PROCESSES; tried++) {
            card->running = (card->running + 1) % CARD_PROCESSES;
            if (has_work(&card->processes[card->running]))
                break;
        }
        card->slice_left_ns = SLICE_NS;
    }
    struct process *process = &card->processes[card->running];
    if (!has_work(process)) {
        card->now = limit;
        return;
    }
    struct work *work = &process->queue[process->head % QUEUE];
    int64_t ran = work->left_ns < card->slice_left_ns ? work->left_ns : card->slice_left_ns;
    ran = ran < limit - card->now ? ran : limit - card->now;
    work->left_ns -= ran;
    card->slice_left_ns -= ran;
    card->now += ran;
    process->served_ns += ran;
    retire(process);
}

/* Lets time pass until some process can go on. */
static void advance(void) {
    for (;;) {
        int64_t limit = NEVER;
        bool all_waiting = true;
        EACH(process) {
            if (!process->present || !process->contexts)
                continue;
            if (process->waiting &&
                (card->now >= process->wake_at || process->head >= process->wake_at_head)) {
                process->waiting = false;
                if (process != self)
                    sem_post(&process->wake);
            }
            all_waiting &= process->waiting;
            limit = process->wake_at < limit ? process->wake_at : limit;
        }
        if (!all_waiting)
            return;
        step(limit);
    }
}

/* One thread of a process may wait at a time. */
static void wait_for(int64_t time, uint64_t head) {
    self->wake_at = time;
    self->wake_at_head = head;
    self->waiting = self->head < head;
    while (self->waiting) {
        advance();
        if (!self->waiting)
            break;
        unlock();
        struct timespec soon;
        clock_gettime(CLOCK_REALTIME, &soon);
        long nanoseconds = soon.tv_nsec + 20000000;
        soon = (struct timespec){soon.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
        bool timed_out = sem_timedwait(&self->wake, &soon) != 0;
        lock();
        if (timed_out) /* The process that holds time still may have ended. */
            reap();
    }
}

static void submit(struct work work) {
    lock();
    if (self->tail - self->head == QUEUE)
        wait_for(NEVER, self->head + QUEUE / 2);
    if (work.event >= 0) {
        self->events[work.event].position = self->tail;
        self->events[work.event].time = 0;
    }
    self->queue[self->tail++ % QUEUE] = work;
    retire(self);
    unlock();
}

void card_run(int64_t duration_ns) {
    submit((struct work){duration_ns, -1});
}

void card_record(int event) {
    submit((struct work){0, event});
}

int64_t card_event_time(int event) {
    lock();
    int64_t time = self->events[event].time;
    unlock();
    return time;
}

void card_drain(void) {
    lock();
    wait_for(NEVER, self->tail);
    unlock();
}

int64_t card_served(void) {
    lock();
    int64_t served = self->served_ns;
    unlock();
    return served;
}

int64_t card_now(void) {
    pthread_once(&once, open_card);
    return card->now;
}

bool card_sleep(int64_t duration_ns) {
    lock();
    bool takes_part = self->contexts > 0;
    if (takes_part)
        wait_for(card->now + duration_ns, UINT64_MAX);
    unlock();
    return takes_part;
}
