/* Another library that wraps a function and finds the original with RTLD_NEXT. It adds STEP to the user ID.
 */
#include <dlfcn.h>
#include <unistd.h>

uid_t getuid(void) {
    return ((uid_t (*)(void))dlsym(RTLD_NEXT, "getuid"))() + STEP;
}
