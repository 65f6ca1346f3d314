// A CUDA driver whose device memory is the host's, for test_gpu.py. It holds its caller to the
// order that the real one needs: a context first, and a wait between a copy in and the kernel.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, INVALID_CONTEXT = 201, ILLEGAL_ADDRESS = 700 };

static int context, current;
static struct {
  void *to, *from;
  size_t size;
} pending[16];
static int pending_count;
static void (*host_function)(void*);
static pthread_t host_thread;
static char* newest;

static int succeed(void) { return SUCCESS; }
int cuDeviceGet(int* device, int ordinal) { return *device = 0, ordinal; }
int cuDeviceGetName(char* name, int room, int device) {
  return strncpy(name, "Pretend GPU", room), device;
}
static int retain(void** handle) { return *handle = &context, SUCCESS; }
static int current_device(int* device) { return *device = 0, current ? SUCCESS : INVALID_CONTEXT; }
static int set_current(void* handle) { return current = handle == &context, SUCCESS; }
static int create(void** handle) {
  return *handle = malloc(1), current ? SUCCESS : INVALID_CONTEXT;
}
static int elapsed(float* milliseconds) { return *milliseconds = 0.25f, SUCCESS; }
static int describe(int error, const char** text) { return *text = "it went wrong", !error; }
static int release(void* memory) { return free(memory), SUCCESS; }

static int allocate(void** memory, size_t size) {
  if (!current) return INVALID_CONTEXT;
  if (!size || posix_memalign(memory, 256, size)) return INVALID_VALUE;
  return newest = *memory, SUCCESS;
}

static int copy_in(void* to, const void* from, size_t size) {
  pending[pending_count].to = to;
  pending[pending_count].from = memcpy(malloc(size), from, size);
  pending[pending_count++].size = size;
  return SUCCESS;
}

static int copy_out(void* to, const void* from, size_t size) {
  return memcpy(to, from, size), SUCCESS;
}

static void* call_host(void* argument) { return host_function(argument), NULL; }

// On a thread of its own, as the real one does, so a caller that keeps Python's lock hangs here
// too.
static int launch_on_host(void* stream, void (*function)(void*), void* argument) {
  if (host_function) return INVALID_VALUE;
  host_function = function;
  return pthread_create(&host_thread, NULL, call_host, argument);
}

static int synchronize(void) {
  if (host_function) {
    pthread_join(host_thread, NULL);
    host_function = NULL;
    if (getenv("FAKE_LATE_WRITE")) ++*newest;  // as a launch on the default stream would make
    if (getenv("FAKE_FAULT")) return ILLEGAL_ADDRESS;
  }
  while (pending_count) {
    pending_count--;
    memcpy(pending[pending_count].to, pending[pending_count].from, pending[pending_count].size);
    free(pending[pending_count].from);
  }
  return SUCCESS;
}

int cuInit(unsigned flags) { return flags; }
int cuDeviceGetCount(int* count) { return *count = 1, SUCCESS; }
int cuDeviceGetAttribute(int* value) { return *value = 8, SUCCESS; }

// Too old for the CUDA runtime inside a kernel's library, which therefore never launches.
int cuDriverGetVersion(int* version) { return *version = 12000, SUCCESS; }

int cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t flags,
                        int* found) {
  static const struct {
    const char* name;
    void* function;
  } functions[] = {
      {"cuInit", cuInit},
      {"cuDeviceGet", cuDeviceGet},
      {"cuDeviceGetAttribute", cuDeviceGetAttribute},
      {"cuDeviceGetName", cuDeviceGetName},
      {"cuDevicePrimaryCtxRetain", retain},
      {"cuCtxGetDevice", current_device},
      {"cuCtxSetCurrent", set_current},
      {"cuCtxSynchronize", synchronize},
      {"cuStreamCreate", create},
      {"cuStreamSynchronize", succeed},
      {"cuLaunchHostFunc", launch_on_host},
      {"cuEventCreate", create},
      {"cuEventRecord", succeed},
      {"cuEventElapsedTime", elapsed},
      {"cuEventDestroy", release},
      {"cuGetErrorString", describe},
      {"cuMemAlloc", allocate},
      {"cuMemFree", release},
      {"cuMemcpyHtoD", copy_in},
      {"cuMemcpyDtoHAsync", copy_out},
      {"cuMemcpyDtoDAsync", copy_out},
  };
  *function = NULL;
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
    if (!strcmp(name, functions[i].name)) *function = functions[i].function;
  }
  if (found) *found = !*function;
  return SUCCESS;
}
