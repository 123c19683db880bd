/* Finds the driver's own functions. */
#include "limiter.h"
#include <dlfcn.h>

#if defined(__x86_64__)
#define DLSYM_VERSION "GLIBC_2.2.5"
#else
#define DLSYM_VERSION "GLIBC_2.17"
#endif
#define NVML_LIBRARY "libnvidia-ml.so.1"
#define RESOLVE(name, ...) found.name = (__typeof__(found.name))libc_dlsym()(library, #name);

struct cuda_functions cuda;
struct nvml_functions nvml;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool have_cuda, have_nvml;

UNINSTRUMENTED dlsym_function *libc_dlsym(void) {
    static dlsym_function *cached;
    dlsym_function *function = __atomic_load_n(&cached, __ATOMIC_RELAXED);
    if (!function) {
        function = (dlsym_function *)dlvsym(RTLD_NEXT, "dlsym", DLSYM_VERSION);
        __atomic_store_n(&cached, function, __ATOMIC_RELAXED);
    }
    return function;
}

bool cuda_ready(void) {
    if (have_cuda)
        return true;
    /* Never closed, so the table outlives the program's own dlclose. */
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return false;
    struct cuda_functions found;
    CUDA_HOOKS(RESOLVE)
    CUDA_HELPERS(RESOLVE)
    dlerror();
    pthread_mutex_lock(&lock);
    if (!have_cuda)
        cuda = found;
    have_cuda = true;
    pthread_mutex_unlock(&lock);
    return true;
}

static bool find_nvml(int flags) {
    if (have_nvml)
        return true;
    void *library = dlopen(NVML_LIBRARY, RTLD_LAZY | flags);
    if (!library) {
        dlerror();
        return false;
    }
    struct nvml_functions found;
    NVML_HOOKS(RESOLVE)
    NVML_HELPERS(RESOLVE)
    dlerror();
    pthread_mutex_lock(&lock);
    if (!have_nvml)
        nvml = found;
    have_nvml = true;
    pthread_mutex_unlock(&lock);
    return true;
}

bool nvml_ready(void) {
    return find_nvml(RTLD_NOLOAD);
}

bool nvml_load(void) {
    return find_nvml(0);
}

CUstreamCaptureMode capture_relax(void) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuda.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

void capture_restore(CUstreamCaptureMode mode) {
    cuda.cuThreadExchangeStreamCaptureMode(&mode);
}

bool stream_is_capturing(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = cuda.cuStreamIsCapturing(stream, &status);
    return result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

CUdevice current_device(void) {
    CUdevice device = 0;
    return cuda.cuCtxGetDevice(&device) == CUDA_SUCCESS ? device : 0;
}

void driver_forked(void) {
    pthread_mutex_init(&lock, NULL);
}
