/* Contexts take memory when they are made, and free their allocations when they end. */
#include "limiter.h"
#include "table.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct table created;   /* by context */
static struct table primaries; /* by device + 1 */

/* If the container has made a context before, its size is known, and one too many need never be made. */
static bool reserve(uint64_t *bytes) {
    account_reap();
    *bytes = account_total() ? state->context_bytes : 0;
    return budget_reserve(*bytes);
}

static void ended(struct table *table, struct entry *entry) {
    records_drop_context(entry->context);
    table_remove(table, entry);
    pools_settle();
    overhead_drop_context();
}

static CUresult finish_creation(CUresult result, CUcontext *context, uint64_t reserved) {
    if (result != CUDA_SUCCESS) {
        account_release(reserved);
        return result;
    }
    pthread_mutex_lock(&lock);
    if (overhead_admit_context(*context, reserved)) {
        table_put(&created, (struct entry){.key = (uint64_t)*context, .context = *context});
    } else {
        cuda.cuCtxDestroy_v2(*context);
        *context = NULL;
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

EXPORT CUresult cuCtxCreate_v2(CUcontext *context, unsigned int flags, CUdevice device) {
    ENTER(cuCtxCreate_v2);
    nvml_load();
    uint64_t reserved;
    if (!reserve(&reserved))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return finish_creation(cuda.cuCtxCreate_v2(context, flags, device), context, reserved);
}

EXPORT CUresult cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *affinities, int count,
                               unsigned int flags, CUdevice device) {
    ENTER(cuCtxCreate_v3);
    nvml_load();
    uint64_t reserved;
    if (!reserve(&reserved))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return finish_creation(cuda.cuCtxCreate_v3(context, affinities, count, flags, device), context, reserved);
}

EXPORT CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *parameters, unsigned int flags,
                               CUdevice device) {
    ENTER(cuCtxCreate_v4);
    nvml_load();
    uint64_t reserved;
    if (!reserve(&reserved))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return finish_creation(cuda.cuCtxCreate_v4(context, parameters, flags, device), context, reserved);
}

EXPORT CUresult cuCtxDestroy_v2(CUcontext context) {
    ENTER(cuCtxDestroy_v2);
    meter_abandon();
    pthread_mutex_lock(&lock);
    CUresult result = cuda.cuCtxDestroy_v2(context);
    struct entry *entry = table_find(&created, (uint64_t)context);
    if (result == CUDA_SUCCESS && entry)
        ended(&created, entry);
    pthread_mutex_unlock(&lock);
    return result;
}

static CUresult retain_first(CUcontext *context, CUdevice device) {
    uint64_t reserved;
    if (!reserve(&reserved))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = cuda.cuDevicePrimaryCtxRetain(context, device);
    if (result != CUDA_SUCCESS) {
        account_release(reserved);
        return result;
    }
    if (!overhead_admit_context(*context, reserved)) {
        cuda.cuDevicePrimaryCtxRelease_v2(device);
        *context = NULL;
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    table_put(&primaries, (struct entry){.key = (uint64_t)device + 1, .context = *context});
    return result;
}

EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER(cuDevicePrimaryCtxRetain);
    nvml_load();
    pthread_mutex_lock(&lock);
    CUresult result = table_find(&primaries, (uint64_t)device + 1)
                          ? cuda.cuDevicePrimaryCtxRetain(context, device)
                          : retain_first(context, device);
    pthread_mutex_unlock(&lock);
    return result;
}

static CUresult let_go(CUresult (*function)(CUdevice), CUdevice device) {
    meter_abandon();
    pthread_mutex_lock(&lock);
    CUresult result = function(device);
    struct entry *entry = table_find(&primaries, (uint64_t)device + 1);
    unsigned int flags;
    int active;
    if (entry && cuda.cuDevicePrimaryCtxGetState(device, &flags, &active) == CUDA_SUCCESS && !active)
        ended(&primaries, entry);
    pthread_mutex_unlock(&lock);
    return result;
}

#define LET_GO(name)                        \
    EXPORT CUresult name(CUdevice device) { \
        ENTER(name);                        \
        return let_go(cuda.name, device);   \
    }

LET_GO(cuDevicePrimaryCtxRelease)
LET_GO(cuDevicePrimaryCtxRelease_v2)
LET_GO(cuDevicePrimaryCtxReset)
LET_GO(cuDevicePrimaryCtxReset_v2)

void contexts_forked(void) {
    pthread_mutex_init(&lock, NULL);
    created = primaries = (struct table){0};
}
