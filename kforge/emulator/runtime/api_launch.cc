// Registration of kernels and variables, and launches within a real device's limits.
#include <cinttypes>
#include <cstring>
#include <map>
#include <vector>

#include "access.h"
#include "api.h"
#include "block.h"
#include "graphs.h"
#include "signals.h"

namespace kfemu {
namespace {

struct Function {
  const Kernel* kernel;
  int arch;
  uint64_t static_shared;
  uint64_t max_dynamic_shared;

  uint64_t MaxThreads() const { return kernel->max_threads ? kernel->max_threads : kMaxThreads; }
};

// Keyed by the addresses that the host half knows them by.
struct Registry {
  std::map<const void*, Function> functions;
  std::map<const void*, const Variable*> variables;
  int arch = 0;
};

Registry& registry() {
  static Registry* instance = new Registry;
  return *instance;
}

struct Configuration {
  dim3 grid, block;
  size_t shared;
  cudaStream_t stream;
};

// The bytes of a kernel's argument, aligned for any type.
struct alignas(128) Word {
  char bytes[128];
};
using Argument = std::vector<Word>;

// A stack, because the arguments of one launch may be computed by another.
thread_local std::vector<Configuration> configurations;
// Whether the launch under way was written with <<<>>>, which has no result to check.
thread_local bool launch_has_no_result;

constexpr uint64_t kDefaultSharedLimit = 48 * 1024;

template <class Entry>
const Entry* FindSymbol(const Entry* entries, uint64_t count, const char* symbol) {
  for (uint64_t i = 0; i < count; ++i) {
    if (strcmp(entries[i].symbol, symbol) == 0) return &entries[i];
  }
  return nullptr;
}

Function* FunctionOf(const void* stub) {
  auto found = registry().functions.find(stub);
  if (found != registry().functions.end()) return &found->second;
  Refuse(cudaErrorInvalidDeviceFunction, "this pointer is not a __global__ function");
  return nullptr;
}

bool Within(dim3 extent, const int limits[3]) {
  return extent.x - 1 < unsigned(limits[0]) && extent.y - 1 < unsigned(limits[1]) &&
         extent.z - 1 < unsigned(limits[2]);
}

cudaError_t CheckLimits(const Function& function, dim3 grid, dim3 threads, size_t shared) {
  auto refuse = [&](cudaError_t error, const std::string& limit) {
    return Refuse(error, Format("the launch %s<<<(%u, %u, %u), (%u, %u, %u), %zu>>> breaks a "
                                "limit: %s",
                                function.kernel->name, grid.x, grid.y, grid.z, threads.x, threads.y,
                                threads.z, shared, limit.c_str()));
  };
  static const cudaDeviceProp device = DeviceProperties();
  const uint64_t count = uint64_t{threads.x} * threads.y * threads.z;
  if (!Within(grid, device.maxGridSize)) {
    return refuse(cudaErrorInvalidConfiguration,
                  "a grid is from (1, 1, 1) to (2147483647, 65535, 65535) blocks");
  }
  if (!Within(threads, device.maxThreadsDim) || count > kMaxThreads) {
    return refuse(cudaErrorInvalidConfiguration,
                  "a block has from 1 to 1024 threads, and at most 64 in z");
  }
  if (count > function.MaxThreads()) {
    return refuse(cudaErrorInvalidValue,
                  Format("its __launch_bounds__ allow %" PRIu64 " threads", function.MaxThreads()));
  }
  if (function.static_shared > kDefaultSharedLimit) {
    return refuse(cudaErrorInvalidValue, Format("it has %" PRIu64 " bytes of static shared memory, "
                                                "and 49152 are allowed",
                                                function.static_shared));
  }
  if (shared > function.max_dynamic_shared) {
    return refuse(cudaErrorInvalidValue,
                  Format("it may have %" PRIu64 " bytes of dynamic shared memory, unless "
                         "cudaFuncSetAttribute allows more",
                         function.max_dynamic_shared));
  }
  return cudaSuccess;
}

void RequireHostFeatures() {
#if defined(__x86_64__)
  // Device code is compiled for x86-64-v3: a GPU fuses multiplies and adds, and converts halves.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    Stop(Outcome::kUnsupported, "a CPU without AVX2 and FMA");
  }
#endif
}

cudaError_t TryLaunch(const void* stub, const Configuration& config, void** arguments) {
  const Function* function = FunctionOf(stub);
  if (!function) return cudaErrorInvalidDeviceFunction;
  if (cudaError_t error = CheckStream(config.stream)) return error;
  if (cudaError_t error = CheckLimits(*function, config.grid, config.block, config.shared)) {
    return error;
  }
  if (!IsCapturing(config.stream)) NoteWork(config.stream);
  RequireHostFeatures();
  WatchSignals();
  const Kernel* kernel = function->kernel;
  std::vector<Argument> copies;
  for (uint64_t i = 0; i < kernel->argument_count; ++i) {
    copies.emplace_back(kernel->argument_sizes[i] / sizeof(Word) + 1);
    memcpy(copies.back().data(), arguments[i], kernel->argument_sizes[i]);
  }
  return Enqueue(config.stream, cudaGraphNodeTypeKernel, [=, copies = std::move(copies)]() mutable {
    std::vector<void*> addresses;
    for (Argument& copy : copies) addresses.push_back(copy.data());
    RunGrid({kernel, config.grid, config.block, addresses.data(), config.shared});
  });
}

}  // namespace

const Variable* VariableOf(const void* symbol) {
  auto found = registry().variables.find(symbol);
  return found == registry().variables.end() ? nullptr : found->second;
}

int DeviceArch() { return registry().arch ? registry().arch : 80; }

// Each object's own __cudaRegisterFatBinary calls this. The result is that object's handle.
KFEMU_EXPORT const Module* kfemu_register(const Module* module) {
  DeviceLock lock;
  for (uint64_t i = 0; i < module->variable_count; ++i) AddVariable(module->variables[i]);
  kftrace_add_blocks(&module->blocks);
  if (int(module->arch) > registry().arch) registry().arch = module->arch;
  return module;
}

KFEMU_EXPORT void** __cudaRegisterFatBinary(void*) {
  Stop(Outcome::kUnsupported, "device code that was compiled for a GPU");
}

KFEMU_EXPORT void __cudaRegisterFatBinaryEnd(const Module*) {}
KFEMU_EXPORT void __cudaUnregisterFatBinary(const Module*) {}

KFEMU_EXPORT void __cudaRegisterFunction(const Module* module, const void* stub, char*,
                                         const char* symbol, int, uint3*, uint3*, dim3*, dim3*,
                                         int*) {
  DeviceLock lock;
  const Kernel* kernel = FindSymbol(module->kernels, module->kernel_count, symbol);
  if (!kernel) return;
  uint64_t shared = 0;
  for (uint64_t i = 0; i < kernel->shared_count; ++i) shared += kernel->shared[i]->size;
  const uint64_t left = shared < kDefaultSharedLimit ? kDefaultSharedLimit - shared : 0;
  registry().functions[stub] = {kernel, int(module->arch), shared, left};
}

KFEMU_EXPORT void __cudaRegisterVar(const Module* module, char* host, char*, const char* symbol,
                                    int, size_t, int, int) {
  DeviceLock lock;
  const Variable* variable = FindSymbol(module->variables, module->variable_count, symbol);
  registry().variables[host] = variable;
  if (variable && variable->space == Space::kManaged) ShareWithHost(*variable, host);
}

KFEMU_EXPORT void __cudaRegisterTexture() { Stop(Outcome::kUnsupported, "textures"); }
KFEMU_EXPORT void __cudaRegisterSurface() { Stop(Outcome::kUnsupported, "surfaces"); }

KFEMU_EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 threads, size_t shared,
                                                  void* stream) {
  configurations.push_back({grid, threads, shared, static_cast<cudaStream_t>(stream)});
  return 0;
}

KFEMU_EXPORT cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* threads, size_t* shared,
                                                    cudaStream_t* stream) {
  if (configurations.empty()) Stop(Outcome::kFault, "a kernel is called without <<<>>>");
  const Configuration config = configurations.back();
  configurations.pop_back();
  *grid = config.grid, *threads = config.block, *shared = config.shared, *stream = config.stream;
  launch_has_no_result = true;
  return cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 threads,
                                          void** arguments, size_t shared, cudaStream_t stream) {
  DeviceLock lock;
  const cudaError_t error = TryLaunch(stub, {grid, threads, shared, stream}, arguments);
  if (error && launch_has_no_result) RequireErrorCheck();
  launch_has_no_result = false;
  return error;
}

KFEMU_EXPORT cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub,
                                             void** arguments) {
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const cudaLaunchAttributeID id = config->attrs[i].id;
    if (id == cudaLaunchAttributeClusterDimension) Stop(Outcome::kUnsupported, "clusters");
    if (id == cudaLaunchAttributeCooperative && config->attrs[i].val.cooperative) {
      Stop(Outcome::kUnsupported, "cooperative launches");
    }
  }
  return cudaLaunchKernel(stub, config->gridDim, config->blockDim, arguments,
                          config->dynamicSmemBytes, config->stream);
}

KFEMU_EXPORT cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute,
                                              int value) {
  DeviceLock lock;
  Function* function = FunctionOf(stub);
  if (!function) return cudaErrorInvalidDeviceFunction;
  if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) return cudaSuccess;
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) {
    Stop(Outcome::kUnsupported, "clusters (cudaFuncSetAttribute)");
  }
  const uint64_t limit = DeviceProperties().sharedMemPerBlockOptin;
  if (value < 0 || value + function->static_shared > limit) {
    return Refuse(cudaErrorInvalidValue,
                  Format("%s asks for %d bytes of dynamic shared memory; a block on sm_%d has "
                         "%" PRIu64 " in all",
                         function->kernel->name, value, DeviceArch(), limit));
  }
  function->max_dynamic_shared = value;
  return cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* stub) {
  DeviceLock lock;
  const Function* function = FunctionOf(stub);
  if (!function) return cudaErrorInvalidDeviceFunction;
  *attributes = {};
  attributes->sharedSizeBytes = function->static_shared;
  attributes->maxDynamicSharedSizeBytes = function->max_dynamic_shared;
  attributes->maxThreadsPerBlock = function->MaxThreads();
  attributes->numRegs = 32;
  attributes->ptxVersion = attributes->binaryVersion = function->arch;
  return cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaFuncSetCacheConfig(const void* stub, cudaFuncCache) {
  DeviceLock lock;
  return FunctionOf(stub) ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}

KFEMU_EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int* blocks, const void* stub, int threads, size_t shared, unsigned) {
  DeviceLock lock;
  const Function* function = FunctionOf(stub);
  if (!function) return cudaErrorInvalidDeviceFunction;
  if (threads < 1) return Refuse(cudaErrorInvalidValue, "occupancy of a block with no threads");
  const cudaDeviceProp device = DeviceProperties();
  const int by_threads = device.maxThreadsPerMultiProcessor / threads;
  const int by_memory = device.sharedMemPerMultiprocessor /
                        (shared + function->static_shared + device.reservedSharedMemPerBlock);
  *blocks = std::min(device.maxBlocksPerMultiProcessor, std::min(by_threads, by_memory));
  if (uint64_t(threads) > function->MaxThreads()) *blocks = 0;
  return cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks,
                                                                       const void* stub,
                                                                       int threads, size_t shared) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, stub, threads, shared, 0);
}

}  // namespace kfemu
