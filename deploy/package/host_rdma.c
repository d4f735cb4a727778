// Stands in for libibverbs, librdmacm, libefa and libnl, and passes each call on to the host's.
//
// Those must be the host's, because its drivers fit no others. But if libfabric were linked to
// them, it would not even load on a host where one is missing or too old. Here, such a host has no
// devices.
//
// functions.inc has a FUNCTION(library, name, version, gate) for each function that is used. The
// gate is the call that finds devices, without which nothing leads to that function.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

// A jump leaves the arguments as they are, whatever their types.
#define FUNCTION(library, name, version, gate)             \
  __attribute__((visibility("hidden"))) void* host_##name; \
  __attribute__((naked)) void name(void) { __asm__("jmp *host_" #name "(%rip)"); }
#include "functions.inc"
#undef FUNCTION

static char why_no_devices[256];

static int Unsupported(void) { return errno = EOPNOTSUPP; }

static void* NoDevices(int* count) {
  static int has_warned;
  if (access("/dev/infiniband", F_OK) == 0 &&
      !__atomic_exchange_n(&has_warned, 1, __ATOMIC_RELAXED))
    fprintf(stderr, "millrace: cannot use RDMA: %s: install or upgrade rdma-core\n",
            why_no_devices);
  if (count != NULL) *count = 0;
  errno = ENOSYS;
  return NULL;
}

static void* Find(const char* library, const char* name, const char* version) {
  void* const handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  if (handle == NULL) return NULL;
  // Debian gives libnl's symbols versions of its own.
  return strstr(library, "libnl") ? dlsym(handle, name) : dlvsym(handle, name, version);
}

static void Close(void** gate) {
  const char* const error = dlerror();
  if (gate != &host_ibv_get_device_list) {
    *gate = Unsupported;
  } else if (*gate != NoDevices) {
    *gate = NoDevices;
    snprintf(why_no_devices, sizeof why_no_devices, "%s", error);
  }
}

__attribute__((constructor)) static void Load(void) {
#define FUNCTION(library, name, version, gate)                                         \
  {                                                                                    \
    void* const found = Find(library, #name, version);                                 \
    if (found == NULL) Close(&host_##gate);                                            \
    if (host_##name == NULL) host_##name = found != NULL ? found : (void*)Unsupported; \
  }
#include "functions.inc"
}
