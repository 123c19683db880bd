/* Learns what launches cost.
 *
 * Kernels run long after their launch returns, so each is charged in advance with what it took before;
 * that also keeps a program from queueing more than its turn. Some launches are timed with a pair of events
 * and the charge is corrected: all new or long kernels, and a random few of the short ones. */
#include "limiter.h"
#include "table.h"
#include <string.h>

#define KERNELS 4096
#define MOST_PENDING 256
#define WARM_UP 4 /* samples; the first may include loading the kernel */
#define ALWAYS_TIMED MILLISECOND
#define MOST_WEIGHT 32
#define MOST_EXTRAPOLATED (5 * MILLISECOND)
#define POLL_INTERVAL (200 * MICROSECOND)
/* A kernel may be waiting for a later launch, so no wait for it can be endless. */
#define PATIENCE (250 * MILLISECOND)

struct cost {
    uint64_t kernel;
    int64_t mean_ns;
    int samples;
    bool awaited; /* its first launch is being timed */
    bool overdue; /* and was waited for in vain */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct cost costs[KERNELS];
static struct sample pending[MOST_PENDING];
static _Atomic int pending_count;
static int64_t poll_at, typical_ns;
static uint64_t draws;

static void discard(struct sample *sample) {
    if (sample->start)
        cuda.cuEventDestroy_v2(sample->start);
    if (sample->end)
        cuda.cuEventDestroy_v2(sample->end);
    sample->start = sample->end = NULL;
}

static void learn(const struct sample *sample, int64_t took_ns) {
    int64_t error = took_ns - sample->charged_ns;
    pacer_charge(error + (sample->weight - 1) * (error < MOST_EXTRAPOLATED ? error : MOST_EXTRAPOLATED));
    typical_ns += (took_ns - typical_ns) / 8;
    struct cost *cost = &costs[sample->kernel % KERNELS];
    if (cost->kernel != sample->kernel)
        return;
    if (cost->samples >= WARM_UP)
        cost->mean_ns += (took_ns - cost->mean_ns) / 8;
    else if (cost->samples++ == 0 || took_ns < cost->mean_ns)
        cost->mean_ns = took_ns;
    cost->awaited = false;
}

static void collect(int64_t now) {
    poll_at = now + POLL_INTERVAL;
    if (!pending_count)
        return;
    CUstreamCaptureMode mode = capture_relax();
    int kept = 0;
    for (int index = 0, count = pending_count; index < count; index++) {
        struct sample sample = pending[index];
        /* A stream runs in order: behind an unfinished launch there is no need to ask. */
        bool behind = kept && pending[kept - 1].stream == sample.stream;
        if (behind || cuda.cuEventQuery(sample.end) == CUDA_ERROR_NOT_READY) {
            pending[kept++] = sample;
            continue;
        }
        float took_ms;
        if (cuda.cuEventElapsedTime(&took_ms, sample.start, sample.end) == CUDA_SUCCESS)
            learn(&sample, (int64_t)((double)took_ms * MILLISECOND));
        discard(&sample);
    }
    pending_count = kept;
    capture_restore(mode);
}

/* Without the first timing, a loop could queue minutes of work for nothing. Returns the time. */
static int64_t await_first_timing(struct cost *cost, uint64_t kernel, int64_t now) {
    for (int64_t deadline = now + PATIENCE; cost->kernel == kernel && cost->awaited;) {
        if (now >= deadline) {
            cost->awaited = false;
            cost->overdue = true;
            cost->mean_ns = PATIENCE;
            break;
        }
        pthread_mutex_unlock(&lock);
        clock_sleep(POLL_INTERVAL);
        pthread_mutex_lock(&lock);
        now = clock_now();
        collect(now);
    }
    return now;
}

static int64_t weight_of(const struct cost *cost) {
    if (cost->samples < WARM_UP || cost->mean_ns >= ALWAYS_TIMED)
        return 1;
    return cost->mean_ns * MOST_WEIGHT <= ALWAYS_TIMED ? MOST_WEIGHT : ALWAYS_TIMED / cost->mean_ns;
}

struct sample meter_begin(uint64_t kernel, CUstream stream) {
    struct sample sample = {.kernel = kernel, .stream = stream};
    int64_t now = clock_now();
    /* A captured launch is charged when its graph is launched. */
    if (share_pace(now).permille == 1000 || stream_is_capturing(stream))
        return sample;

    pthread_mutex_lock(&lock);
    if (now >= poll_at)
        collect(now);
    struct cost *cost = &costs[kernel % KERNELS];
    now = await_first_timing(cost, kernel, now);
    if (cost->kernel != kernel)
        *cost = (struct cost){.kernel = kernel, .mean_ns = typical_ns};
    sample.charged_ns = cost->mean_ns;
    sample.weight = weight_of(cost);
    bool timed = scramble(scramble(++draws)) % (uint64_t)sample.weight == 0 && pending_count < MOST_PENDING;
    pthread_mutex_unlock(&lock);

    pacer_wait(now);
    pacer_charge(sample.charged_ns);
    if (timed && (cuda.cuEventCreate(&sample.start, CU_EVENT_DEFAULT) != CUDA_SUCCESS ||
                  cuda.cuEventCreate(&sample.end, CU_EVENT_DEFAULT) != CUDA_SUCCESS ||
                  cuda.cuEventRecord(sample.start, stream) != CUDA_SUCCESS))
        discard(&sample);
    return sample;
}

static bool enqueue(const struct sample *sample) {
    pthread_mutex_lock(&lock);
    bool room = pending_count < MOST_PENDING;
    if (room) {
        pending[pending_count++] = *sample;
        struct cost *cost = &costs[sample->kernel % KERNELS];
        if (cost->kernel == sample->kernel && cost->samples == 0 && !cost->overdue)
            cost->awaited = true;
    }
    pthread_mutex_unlock(&lock);
    return room;
}

CUresult meter_end(struct sample *sample, CUresult result) {
    if (result != CUDA_SUCCESS)
        pacer_charge(-sample->charged_ns);
    if (sample->start &&
        (result != CUDA_SUCCESS || cuda.cuEventRecord(sample->end, sample->stream) != CUDA_SUCCESS ||
         !enqueue(sample)))
        discard(sample);
    return result;
}

void meter_collect(void) {
    if (!pending_count)
        return;
    pthread_mutex_lock(&lock);
    collect(clock_now());
    pthread_mutex_unlock(&lock);
}

/* Events must not outlive their context. */
void meter_abandon(void) {
    if (!pending_count)
        return;
    pthread_mutex_lock(&lock);
    collect(clock_now());
    while (pending_count) {
        struct sample *sample = &pending[--pending_count];
        costs[sample->kernel % KERNELS].awaited = false;
        discard(sample);
    }
    pthread_mutex_unlock(&lock);
}

void meter_forked(void) {
    pthread_mutex_init(&lock, NULL);
    pending_count = 0;
    memset(costs, 0, sizeof costs);
}
