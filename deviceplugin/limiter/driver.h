/* The functions of NVIDIA's libraries that the limiter replaces or calls. */
#pragma once

/* Makes cuda.h declare every version of a function under its exported name. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <nvml.h>
#include <stdbool.h>

/* Exported name; then the name, CUDA version and default stream that select it in cuGetProcAddress. */
#define CUDA_HOOKS(X)                                                                             \
    X(cuInit, cuInit, 2000, LEGACY)                                                               \
    X(cuGetProcAddress, cuGetProcAddress, 11030, LEGACY)                                          \
    X(cuGetProcAddress_v2, cuGetProcAddress, 12000, LEGACY)                                       \
    X(cuDeviceTotalMem_v2, cuDeviceTotalMem, 3020, LEGACY)                                        \
    X(cuMemGetInfo_v2, cuMemGetInfo, 3020, LEGACY)                                                \
    X(cuCtxCreate_v2, cuCtxCreate, 3020, LEGACY)                                                  \
    X(cuCtxCreate_v3, cuCtxCreate, 11040, LEGACY)                                                 \
    X(cuCtxCreate_v4, cuCtxCreate, 12050, LEGACY)                                                 \
    X(cuCtxDestroy_v2, cuCtxDestroy, 4000, LEGACY)                                                \
    X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000, LEGACY)                           \
    X(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease, 7000, LEGACY)                         \
    X(cuDevicePrimaryCtxRelease_v2, cuDevicePrimaryCtxRelease, 11000, LEGACY)                     \
    X(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset, 7000, LEGACY)                             \
    X(cuDevicePrimaryCtxReset_v2, cuDevicePrimaryCtxReset, 11000, LEGACY)                         \
    X(cuMemAlloc_v2, cuMemAlloc, 3020, LEGACY)                                                    \
    X(cuMemAllocPitch_v2, cuMemAllocPitch, 3020, LEGACY)                                          \
    X(cuMemAllocManaged, cuMemAllocManaged, 6000, LEGACY)                                         \
    X(cuMemFree_v2, cuMemFree, 3020, LEGACY)                                                      \
    X(cuMemFreeAsync, cuMemFreeAsync, 11020, LEGACY)                                              \
    X(cuMemFreeAsync_ptsz, cuMemFreeAsync, 11020, PER_THREAD_DEFAULT)                             \
    X(cuArrayCreate_v2, cuArrayCreate, 3020, LEGACY)                                              \
    X(cuArray3DCreate_v2, cuArray3DCreate, 3020, LEGACY)                                          \
    X(cuArrayDestroy, cuArrayDestroy, 2000, LEGACY)                                               \
    X(cuMipmappedArrayCreate, cuMipmappedArrayCreate, 5000, LEGACY)                               \
    X(cuMipmappedArrayDestroy, cuMipmappedArrayDestroy, 5000, LEGACY)                             \
    X(cuMemAllocAsync, cuMemAllocAsync, 11020, LEGACY)                                            \
    X(cuMemAllocAsync_ptsz, cuMemAllocAsync, 11020, PER_THREAD_DEFAULT)                           \
    X(cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync, 11020, LEGACY)                            \
    X(cuMemAllocFromPoolAsync_ptsz, cuMemAllocFromPoolAsync, 11020, PER_THREAD_DEFAULT)           \
    X(cuMemPoolCreate, cuMemPoolCreate, 11020, LEGACY)                                            \
    X(cuMemPoolDestroy, cuMemPoolDestroy, 11020, LEGACY)                                          \
    X(cuMemPoolTrimTo, cuMemPoolTrimTo, 11020, LEGACY)                                            \
    X(cuMemCreate, cuMemCreate, 10020, LEGACY)                                                    \
    X(cuMemRelease, cuMemRelease, 10020, LEGACY)                                                  \
    X(cuMemMap, cuMemMap, 10020, LEGACY)                                                          \
    X(cuMemUnmap, cuMemUnmap, 10020, LEGACY)                                                      \
    X(cuMemRetainAllocationHandle, cuMemRetainAllocationHandle, 11000, LEGACY)                    \
    X(cuGraphInstantiate, cuGraphInstantiate, 10000, LEGACY)                                      \
    X(cuGraphInstantiate_v2, cuGraphInstantiate, 11000, LEGACY)                                   \
    X(cuGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, 11040, LEGACY)                    \
    X(cuGraphInstantiateWithParams, cuGraphInstantiateWithParams, 12000, LEGACY)                  \
    X(cuGraphInstantiateWithParams_ptsz, cuGraphInstantiateWithParams, 12000, PER_THREAD_DEFAULT) \
    X(cuGraphExecDestroy, cuGraphExecDestroy, 10000, LEGACY)                                      \
    X(cuGraphUpload, cuGraphUpload, 11010, LEGACY)                                                \
    X(cuGraphUpload_ptsz, cuGraphUpload, 11010, PER_THREAD_DEFAULT)                               \
    X(cuDeviceGraphMemTrim, cuDeviceGraphMemTrim, 11040, LEGACY)                                  \
    X(cuGraphLaunch, cuGraphLaunch, 10000, LEGACY)                                                \
    X(cuGraphLaunch_ptsz, cuGraphLaunch, 10000, PER_THREAD_DEFAULT)                               \
    X(cuLaunchKernel, cuLaunchKernel, 4000, LEGACY)                                               \
    X(cuLaunchKernel_ptsz, cuLaunchKernel, 7000, PER_THREAD_DEFAULT)                              \
    X(cuLaunchKernelEx, cuLaunchKernelEx, 11060, LEGACY)                                          \
    X(cuLaunchKernelEx_ptsz, cuLaunchKernelEx, 11060, PER_THREAD_DEFAULT)                         \
    X(cuLaunchCooperativeKernel, cuLaunchCooperativeKernel, 9000, LEGACY)                         \
    X(cuLaunchCooperativeKernel_ptsz, cuLaunchCooperativeKernel, 9000, PER_THREAD_DEFAULT)        \
    X(cuCtxSynchronize, cuCtxSynchronize, 2000, LEGACY)                                           \
    X(cuEventSynchronize, cuEventSynchronize, 2000, LEGACY)                                       \
    X(cuStreamSynchronize, cuStreamSynchronize, 2000, LEGACY)                                     \
    X(cuStreamSynchronize_ptsz, cuStreamSynchronize, 7000, PER_THREAD_DEFAULT)

#define CUDA_HELPERS(X)                  \
    X(cuCtxGetCurrent)                   \
    X(cuCtxGetDevice)                    \
    X(cuCtxPushCurrent_v2)               \
    X(cuCtxPopCurrent_v2)                \
    X(cuDevicePrimaryCtxGetState)        \
    X(cuDeviceGetMemPool)                \
    X(cuDeviceGetGraphMemAttribute)      \
    X(cuMemPoolGetAttribute)             \
    X(cuGraphGetNodes)                   \
    X(cuGraphNodeGetType)                \
    X(cuGraphMemAllocNodeGetParams)      \
    X(cuGraphChildGraphNodeGetGraph)     \
    X(cuStreamIsCapturing)               \
    X(cuThreadExchangeStreamCaptureMode) \
    X(cuEventCreate)                     \
    X(cuEventRecord)                     \
    X(cuEventQuery)                      \
    X(cuEventElapsedTime)                \
    X(cuEventDestroy_v2)

#define NVML_HOOKS(X) X(nvmlDeviceGetMemoryInfo) X(nvmlDeviceGetMemoryInfo_v2)

#define NVML_HELPERS(X)          \
    X(nvmlInit_v2)               \
    X(nvmlDeviceGetUUID)         \
    X(nvmlDeviceGetHandleByUUID) \
    X(nvmlDeviceGetComputeRunningProcesses_v3)

#define DRIVER_FIELD(name, ...) __typeof__(name) *(name);

/* The driver's own functions. Those that it is too old to have are NULL. */
extern struct cuda_functions {
    CUDA_HOOKS(DRIVER_FIELD)
    CUDA_HELPERS(DRIVER_FIELD)
} cuda;

extern struct nvml_functions {
    NVML_HOOKS(DRIVER_FIELD)
    NVML_HELPERS(DRIVER_FIELD)
} nvml;

/* Fill the tables once the program has loaded the library. They may call the dynamic loader, which runs
 * constructors under its own lock, so the first call must come with none of our locks held. */
bool cuda_ready(void);
bool nvml_ready(void);
/* As nvml_ready, but loads the library if the program has not. */
bool nvml_load(void);

typedef void *dlsym_function(void *, const char *);
dlsym_function *libc_dlsym(void);

/* Our own queries would abort a graph capture in any thread, unless they are made between these two. */
CUstreamCaptureMode capture_relax(void);
void capture_restore(CUstreamCaptureMode mode);
bool stream_is_capturing(CUstream stream);
CUdevice current_device(void);

/* The stream that a _ptsz function means, in a form that every function understands. */
static inline CUstream per_thread(CUstream stream) {
    return stream ? stream : CU_STREAM_PER_THREAD;
}

#define EXPORT __attribute__((visibility("default")))
/* A sanitizer calls dlsym while it starts, before instrumented code can run. */
#define UNINSTRUMENTED __attribute__((no_sanitize("address", "thread", "undefined")))
