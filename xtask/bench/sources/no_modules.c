// Preloaded into lightswitch, which needs /proc/modules, on kernels built without modules.
// A file cannot be mounted into /proc where none exists, so the call to open it is redirected.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

typedef int (*OpenFunction)(const char*, int, ...);

int open64(const char* path, int flags, unsigned mode) {
  // Cached, since a look-up in every call would be charged to the profiler.
  static _Atomic(OpenFunction) next;
  if (!next) {
    next = (OpenFunction)dlsym(RTLD_NEXT, "open64");
  }
  return next(strcmp(path, "/proc/modules") == 0 ? "/dev/null" : path, flags, mode);
}
