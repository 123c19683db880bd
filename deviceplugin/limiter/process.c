/* The life of one process under the limiter: loading, first use, fork. */
#include "limiter.h"
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define MOUNTED_DIRECTORY "/.qgpu"
#define SECOND (1000 * MILLISECOND)

static pthread_once_t once = PTHREAD_ONCE_INIT;

/* The variable serves machines without containers. It cannot override the device plugin's mounts. */
static const char *find_directory(void) {
    return access(MOUNTED_DIRECTORY "/share", F_OK) == 0 ? MOUNTED_DIRECTORY
                                                         : secure_getenv("QGPU_LIMITER_DIR");
}

static void forked(void) {
    account_forked();
    contexts_forked();
    driver_forked();
    graphs_forked();
    meter_forked();
    overhead_forked();
    pools_forked();
    records_forked();
    vmm_forked();
}

static void attach(void) {
    const char *directory = find_directory();
    if (directory) {
        share_load(directory);
        account_open(directory);
        pacer_recover();
    }
    pthread_atfork(NULL, NULL, forked);
}

/* Runs at the first hook, not at load: another library's constructor may use CUDA before ours has run. */
void process_attach(void) {
    pthread_once(&once, attach);
}

/* Runs in every program of the container, so it is brief and silent. */
__attribute__((constructor)) static void loaded(void) {
    int saved = errno;
    const char *directory = find_directory();
    if (directory)
        account_mark_loaded(directory);
    errno = saved;
}

EXPORT CUresult cuInit(unsigned int flags) {
    ENTER(cuInit);
    CUresult result = cuda.cuInit(flags);
    if (result == CUDA_SUCCESS)
        state->enforced = 1;
    return result;
}

void warn(const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "qgpu: %s\n", text);
}

int64_t clock_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

/* A signal may cut it short; callers look at the clock again. */
void clock_sleep(int64_t duration_ns) {
    nanosleep(&(struct timespec){duration_ns / SECOND, duration_ns % SECOND}, NULL);
}
