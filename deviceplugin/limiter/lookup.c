/* Hands out the hooks to programs that look functions up instead of linking to them. */
#include "limiter.h"
#include <dlfcn.h>
#include <string.h>

struct hook {
    const char *name;
    void *ours;
    void **drivers;
    bool (*ready)(void);
    const char *base;
    int version;
    cuuint64_t flags;
};

#define CUDA_ENTRY(name, base, version, stream) \
    {#name,                                     \
     (void *)(name),                            \
     (void **)&cuda.name,                       \
     cuda_ready,                                \
     #base,                                     \
     version,                                   \
     CU_GET_PROC_ADDRESS_##stream##_STREAM},
#define NVML_ENTRY(name) {#name, (void *)(name), (void **)&nvml.name, nvml_ready, "", 0, 0},

static const struct hook hooks[] = {CUDA_HOOKS(CUDA_ENTRY) NVML_HOOKS(NVML_ENTRY)};
static const struct hook *const hooks_end = hooks + sizeof hooks / sizeof *hooks;

static const struct hook *hook_named(const char *name) {
    for (const struct hook *hook = hooks; hook < hooks_end; hook++)
        if (strcmp(hook->name, name) == 0)
            return hook;
    return NULL;
}

static void *dlsym_hooked(void *handle, const char *name) {
    const struct hook *hook = hook_named(name);
    void *drivers = hook->ready() ? *hook->drivers : NULL;
    void *found = libc_dlsym()(handle == RTLD_NEXT ? RTLD_DEFAULT : handle, name);
    if (drivers)
        return found == drivers || handle == RTLD_NEXT ? hook->ours : found;
    /* Without the driver's function ours must not be found, or programs would think that they have it. */
    if (found == hook->ours || handle == RTLD_NEXT) {
        void *volatile next = libc_dlsym()(RTLD_NEXT, name); /* volatile: a tail call would change "next" */
        return next;
    }
    return found;
}

UNINSTRUMENTED __attribute__((used)) dlsym_function *dlsym_choose(const char *name) {
    bool nvidias = (name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z') ||
                   (name[0] == 'n' && name[1] == 'v' && name[2] == 'm');
    return nvidias && hook_named(name) ? dlsym_hooked : libc_dlsym();
}

/* glibc takes the meaning of RTLD_NEXT and RTLD_DEFAULT from dlsym's return address. So our dlsym has to
 * jump to the chosen function, not call it, and C cannot promise that. */
#if defined(__x86_64__)
__asm__(".pushsection .text\n"
        ".globl dlsym\n"
        ".type dlsym, @function\n"
        "dlsym:\n"
        "  endbr64\n"
        "  push %rdi\n"
        "  push %rsi\n"
        "  push %rsi\n" /* aligns the stack */
        "  mov %rsi, %rdi\n"
        "  call dlsym_choose\n"
        "  pop %rsi\n"
        "  pop %rsi\n"
        "  pop %rdi\n"
        "  jmp *%rax\n"
        ".size dlsym, . - dlsym\n"
        ".popsection\n");
#elif defined(__aarch64__)
__asm__(".pushsection .text\n"
        ".balign 4\n"
        ".globl dlsym\n"
        ".type dlsym, %function\n"
        "dlsym:\n"
        "  stp x29, x30, [sp, #-32]!\n"
        "  stp x0, x1, [sp, #16]\n"
        "  mov x0, x1\n"
        "  bl dlsym_choose\n"
        "  mov x16, x0\n"
        "  ldp x0, x1, [sp, #16]\n"
        "  ldp x29, x30, [sp], #32\n"
        "  br x16\n"
        ".size dlsym, . - dlsym\n"
        ".popsection\n");
#else
#error "The limiter supports x86-64 and AArch64."
#endif

static void *ask_driver(const struct hook *hook) {
    void *function = NULL;
    if (cuda.cuGetProcAddress_v2)
        cuda.cuGetProcAddress_v2(hook->base, &function, hook->version, hook->flags, NULL);
    else
        cuda.cuGetProcAddress(hook->base, &function, hook->version, hook->flags);
    return function;
}

/* The driver applies the version and flags. Its answer is replaced only if it is the very function that
 * a hook stands for, so a future version with other parameters passes through unharmed. */
static CUresult replace(CUresult result, const char *base, void **function) {
    if (result != CUDA_SUCCESS || !*function)
        return result;
    for (const struct hook *hook = hooks; hook < hooks_end; hook++) {
        if (strcmp(hook->base, base) != 0 || !*hook->drivers)
            continue;
        if (*function == *hook->drivers || *function == ask_driver(hook)) {
            *function = hook->ours;
            break;
        }
    }
    return result;
}

EXPORT CUresult cuGetProcAddress(const char *symbol, void **function, int version, cuuint64_t flags) {
    ENTER(cuGetProcAddress);
    return replace(cuda.cuGetProcAddress(symbol, function, version, flags), symbol, function);
}

EXPORT CUresult cuGetProcAddress_v2(const char *symbol, void **function, int version, cuuint64_t flags,
                                    CUdriverProcAddressQueryResult *status) {
    ENTER(cuGetProcAddress_v2);
    return replace(cuda.cuGetProcAddress_v2(symbol, function, version, flags, status), symbol, function);
}
