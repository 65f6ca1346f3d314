// Allocation and copies. A copy that overruns, or mistakes one side for the other, is a fault.
#include <cstring>

#include "api.h"
#include "call.h"
#include "graphs.h"
#include "loans.h"
#include "regions.h"
#include "sampling.h"
#include "signals.h"

namespace kfemu {
namespace {

enum class Side { kHost, kDevice, kEither };

Side DestinationSide(cudaMemcpyKind kind) {
  if (kind == cudaMemcpyDefault) return Side::kEither;
  return kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice ? Side::kDevice
                                                                            : Side::kHost;
}

Side SourceSide(cudaMemcpyKind kind) {
  if (kind == cudaMemcpyDefault) return Side::kEither;
  return kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice ? Side::kDevice
                                                                            : Side::kHost;
}

// The allocation or variable that the host means by `pointer`, or null for its own memory.
Region* RegionOf(const void* pointer) {
  Region* region = Memory::Get().Near(pointer);
  // The host's own variables may lie right beside the device's.
  const bool meant = region && (region->allocated || region->Holds(uintptr_t(pointer), 1));
  return meant ? region : nullptr;
}

// Where the `size` bytes at `pointer` are stored. `role` is as in "cudaMemcpy's source".
char* Storage(const void* pointer, size_t size, Side side, const char* role) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  const Region* region = RegionOf(pointer);
  if (!region) {
    if (side == Side::kDevice) {
      Stop(Outcome::kFault, Format("%s must be device memory, but is a host pointer", role));
    }
    return const_cast<char*>(static_cast<const char*>(pointer));
  }
  if (!region->Holds(address, size)) {
    Stop(Outcome::kFault,
         Format("%s is out of bounds: %zu bytes %s", role, size, region->Locate(address).c_str()));
  }
  if (side == Side::kHost && !IsSharedWithHost(*region)) {
    Stop(Outcome::kFault,
         Format("%s must be host memory, but is %s", role, region->Describe().c_str()));
  }
  return region->StorageAt(address);
}

void CheckTarget(const void* pointer, const char* call) {
  Region* region = RegionOf(pointer);
  if (const char* objection = region ? Objection(*region, true) : nullptr) {
    Stop(Outcome::kFault,
         Format("%s writes %s, but %s", call, region->Describe().c_str(), objection));
  }
}

void BorrowRows(const void* pointer, size_t pitch, size_t width, size_t height, bool writes,
                const char* user) {
  const Region* region = RegionOf(pointer);
  for (size_t row = 0; region && IsSharedWithHost(*region) && row < height; ++row) {
    Borrow(*region, uintptr_t(pointer) + row * pitch, width, writes, user);
  }
}

bool IsOnDevice(const void* pointer, Side side) {
  const Region* region = RegionOf(pointer);
  return side == Side::kEither ? region && !IsSharedWithHost(*region) : side == Side::kDevice;
}

// CUDA's "API synchronization behavior": whether a copy returns only after its stream's work. A
// pageable source is staged by then in any case, which is why such memory is never lent.
bool CopyWaits(const void* to, const void* from, cudaMemcpyKind kind, bool async) {
  DeviceLock lock;
  const bool to_device = IsOnDevice(to, DestinationSide(kind));
  const bool from_device = IsOnDevice(from, SourceSide(kind));
  if (!async) return !(to_device && from_device);
  auto is_managed = [](const void* pointer) {
    return RegionOf(pointer) && RegionOf(pointer)->space == Space::kManaged;
  };
  return !RegionOf(to) || !(to_device || from_device || is_managed(to) || is_managed(from));
}

// The rest of a copy that lacks "Async" in its name, once it is on the default stream.
cudaError_t FinishCopy(cudaError_t error, const void* to, const void* from, cudaMemcpyKind kind) {
  if (!error && CopyWaits(to, from, kind, false)) Settle(ProgressOf(cudaStreamLegacy));
  return error;
}

cudaError_t AllocateInStream(void** result, size_t size, Space space, const char* call) {
  DeviceLock lock;
  if (!result) return Refuse(cudaErrorInvalidValue, Format("%s of a null pointer", call));
  WatchSignals();
  *result = size ? Memory::Get().Allocate(size, space, call) : nullptr;
  if (*result || !size) return cudaSuccess;
  return Refuse(cudaErrorMemoryAllocation, Format("%s of %zu bytes", call, size));
}

cudaError_t Allocate(void** result, size_t size, Space space, const char* call) {
  if (cudaError_t error = CheckUnsafeCall(call)) return error;
  return AllocateInStream(result, size, space, call);
}

cudaError_t ReleaseInStream(void* pointer, bool pinned, const char* call) {
  DeviceLock lock;
  if (!pointer) return cudaSuccess;
  Region* region = Memory::Get().AllocationAt(pointer);
  if (!region || (region->space == Space::kPinned) != pinned) {
    return Refuse(cudaErrorInvalidValue,
                  Format("%s of a pointer that is freed, or not from its allocator", call));
  }
  Memory::Get().Free(*region);
  return cudaSuccess;
}

cudaError_t Release(void* pointer, bool pinned, const char* call) {
  if (cudaError_t error = CheckUnsafeCall(call)) return error;
  DeviceLock lock;
  const Region* region = Memory::Get().AllocationAt(pointer);
  // It waits for the device, unless the memory goes back to a stream's pool.
  if (region && strcmp(region->name, "cudaMallocAsync") != 0) Settle(ProgressOfDevice());
  return ReleaseInStream(pointer, pinned, call);
}

// Sets `*address` to that of `size` bytes at `offset` in a __device__ or __constant__ variable.
cudaError_t SymbolRange(const void* symbol, size_t offset, size_t size, char** address) {
  DeviceLock lock;
  const Variable* variable = VariableOf(symbol);
  if (!variable) return Refuse(cudaErrorInvalidSymbol, "this is not a device variable");
  if (offset > variable->size || size > variable->size - offset) {
    Stop(Outcome::kFault, Format("a copy of %zu bytes at byte %zu is out of bounds of %s", size,
                                 offset, RegionOf(variable->address)->Describe().c_str()));
  }
  *address = variable->address + offset;
  return cudaSuccess;
}

}  // namespace

KFEMU_EXPORT cudaError_t cudaMalloc(void** pointer, size_t size) {
  return Allocate(pointer, size, Space::kDevice, "cudaMalloc");
}

KFEMU_EXPORT cudaError_t cudaMallocAsync(void** pointer, size_t size, cudaStream_t stream) {
  if (cudaError_t error = CheckStream(stream)) return error;
  const cudaError_t error = AllocateInStream(pointer, size, Space::kDevice, "cudaMallocAsync");
  return !error && size && IsCapturing(stream) ? CaptureAllocation(stream, *pointer) : error;
}

KFEMU_EXPORT cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width,
                                         size_t height) {
  *pitch = (width + 511) / 512 * 512;
  return Allocate(pointer, *pitch * height, Space::kDevice, "cudaMallocPitch");
}

KFEMU_EXPORT cudaError_t cudaMallocManaged(void** pointer, size_t size, unsigned) {
  return Allocate(pointer, size, Space::kManaged, "cudaMallocManaged");
}

KFEMU_EXPORT cudaError_t cudaMallocHost(void** pointer, size_t size) {
  return Allocate(pointer, size, Space::kPinned, "cudaMallocHost");
}

KFEMU_EXPORT cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned) {
  return Allocate(pointer, size, Space::kPinned, "cudaHostAlloc");
}

KFEMU_EXPORT cudaError_t cudaFree(void* pointer) { return Release(pointer, false, "cudaFree"); }

KFEMU_EXPORT cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  if (cudaError_t error = CheckStream(stream)) return error;
  if (pointer && IsCapturing(stream)) return CaptureFree(stream, pointer);
  return ReleaseInStream(pointer, false, "cudaFreeAsync");
}

KFEMU_EXPORT cudaError_t cudaFreeHost(void* pointer) {
  return Release(pointer, true, "cudaFreeHost");
}

KFEMU_EXPORT cudaError_t cudaHostRegister(void* pointer, size_t size, unsigned) {
  DeviceLock lock;
  if (RegionOf(pointer)) return Refuse(cudaErrorHostMemoryAlreadyRegistered, "cudaHostRegister");
  Memory::Get().Add(
      {uintptr_t(pointer), size, Space::kPinned, "cudaHostRegister", static_cast<char*>(pointer)});
  return cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaHostUnregister(void* pointer) {
  DeviceLock lock;
  const Region* region = RegionOf(pointer);
  if (!region || region->allocated || region->space != Space::kPinned) {
    return Refuse(cudaErrorHostMemoryNotRegistered, "cudaHostUnregister");
  }
  Settle(ProgressOfDevice());
  CancelLoans(*region);
  Memory::Get().Remove(region->begin);
  return cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaHostGetDevicePointer(void** device, void* host, unsigned) {
  DeviceLock lock;
  const Region* region = RegionOf(host);
  if (!region || region->space != Space::kPinned) {
    return Refuse(cudaErrorInvalidValue, "cudaHostGetDevicePointer of memory that is not pinned");
  }
  return *device = host, cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes,
                                                  const void* pointer) {
  DeviceLock lock;
  const Region* region = RegionOf(pointer);
  *attributes = {};
  if (!region || !region->Holds(uintptr_t(pointer), 1)) {
    attributes->device = cudaInvalidDeviceId;
    attributes->hostPointer = const_cast<void*>(pointer);
    return cudaSuccess;
  }
  attributes->type = region->space == Space::kPinned    ? cudaMemoryTypeHost
                     : region->space == Space::kManaged ? cudaMemoryTypeManaged
                                                        : cudaMemoryTypeDevice;
  attributes->devicePointer = const_cast<void*>(pointer);
  if (attributes->type != cudaMemoryTypeDevice) attributes->hostPointer = attributes->devicePointer;
  return cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  DeviceLock lock;
  *total = Memory::Get().capacity();
  *available = *total - Memory::Get().used();
  return cudaSuccess;
}

#if CUDART_VERSION >= 13000
KFEMU_EXPORT cudaError_t cudaMemPrefetchAsync(const void*, size_t, cudaMemLocation, unsigned,
                                              cudaStream_t stream) {
  return CheckStream(stream);
}

KFEMU_EXPORT cudaError_t cudaMemAdvise(const void*, size_t, cudaMemoryAdvise, cudaMemLocation) {
  return cudaSuccess;
}
#endif

KFEMU_EXPORT cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from,
                                           size_t from_pitch, size_t width, size_t height,
                                           cudaMemcpyKind kind, cudaStream_t stream) {
  DeviceLock lock;
  if (cudaError_t error = CheckStream(stream)) return error;
  if (unsigned(kind) > cudaMemcpyDefault)
    return Refuse(cudaErrorInvalidMemcpyDirection, "cudaMemcpy");
  if (!width || !height) return cudaSuccess;
  if (!to || !from) return Refuse(cudaErrorInvalidValue, "cudaMemcpy with a null pointer");
  if (width > to_pitch || width > from_pitch) {
    return Refuse(cudaErrorInvalidPitchValue, "cudaMemcpy2D of rows wider than their pitch");
  }
  NoteLaunch(stream);
  const cudaError_t error = Enqueue(stream, cudaGraphNodeTypeMemcpy, [=] {
    CheckTarget(to, "cudaMemcpy");
    char* target = Storage(to, (height - 1) * to_pitch + width, DestinationSide(kind),
                           "cudaMemcpy's destination");
    const char* source =
        Storage(from, (height - 1) * from_pitch + width, SourceSide(kind), "cudaMemcpy's source");
    BorrowRows(from, from_pitch, width, height, false, "a copy");
    BorrowRows(to, to_pitch, width, height, true, "a copy");
    if (!sampler.Affords(width * height)) return;
    for (size_t row = 0; row < height; ++row) {
      memmove(target + row * to_pitch, source + row * from_pitch, width);
    }
    if (target == to && source != from) counts.bytes_to_host += width * height;
  });
  if (!error && !IsCapturing(stream) && CopyWaits(to, from, kind, true)) Settle(ProgressOf(stream));
  return error;
}

KFEMU_EXPORT cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from,
                                      size_t from_pitch, size_t width, size_t height,
                                      cudaMemcpyKind kind) {
  NoteWait(nullptr);
  return FinishCopy(cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, nullptr),
                    to, from, kind);
}

KFEMU_EXPORT cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size,
                                         cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, size, from, size, size, 1, kind, stream);
}

KFEMU_EXPORT cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  return cudaMemcpy2D(to, size, from, size, size, 1, kind);
}

KFEMU_EXPORT cudaError_t cudaMemset2DAsync(void* pointer, size_t pitch, int byte, size_t width,
                                           size_t height, cudaStream_t stream) {
  DeviceLock lock;
  if (cudaError_t error = CheckStream(stream)) return error;
  if (!width || !height) return cudaSuccess;
  if (!pointer) return Refuse(cudaErrorInvalidValue, "cudaMemset of a null pointer");
  if (!IsCapturing(stream)) NoteWork(stream);
  return Enqueue(stream, cudaGraphNodeTypeMemset, [=] {
    CheckTarget(pointer, "cudaMemset");
    char* target =
        Storage(pointer, (height - 1) * pitch + width, Side::kDevice, "cudaMemset's destination");
    BorrowRows(pointer, pitch, width, height, true, "a memset");
    if (!sampler.Affords(width * height)) return;
    for (size_t row = 0; row < height; ++row) memset(target + row * pitch, byte, width);
  });
}

KFEMU_EXPORT cudaError_t cudaMemset2D(void* pointer, size_t pitch, int byte, size_t width,
                                      size_t height) {
  DeviceLock lock;
  const cudaError_t error = cudaMemset2DAsync(pointer, pitch, byte, width, height, nullptr);
  const Region* region = RegionOf(pointer);
  if (!error && region && region->space == Space::kPinned) Settle(ProgressOf(cudaStreamLegacy));
  return error;
}

KFEMU_EXPORT cudaError_t cudaMemsetAsync(void* pointer, int byte, size_t size,
                                         cudaStream_t stream) {
  return cudaMemset2DAsync(pointer, size, byte, size, 1, stream);
}

KFEMU_EXPORT cudaError_t cudaMemset(void* pointer, int byte, size_t size) {
  return cudaMemset2D(pointer, size, byte, size, 1);
}

KFEMU_EXPORT cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t size,
                                                 size_t offset, cudaMemcpyKind kind,
                                                 cudaStream_t stream) {
  char* to;
  if (cudaError_t error = SymbolRange(symbol, offset, size, &to)) return error;
  return cudaMemcpyAsync(to, from, size, kind, stream);
}

KFEMU_EXPORT cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t size,
                                            size_t offset, cudaMemcpyKind kind) {
  char* to;
  if (cudaError_t error = SymbolRange(symbol, offset, size, &to)) return error;
  return FinishCopy(cudaMemcpyAsync(to, from, size, kind, nullptr), to, from, kind);
}

KFEMU_EXPORT cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t size,
                                                   size_t offset, cudaMemcpyKind kind,
                                                   cudaStream_t stream) {
  char* from;
  if (cudaError_t error = SymbolRange(symbol, offset, size, &from)) return error;
  return cudaMemcpyAsync(to, from, size, kind, stream);
}

KFEMU_EXPORT cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t size,
                                              size_t offset, cudaMemcpyKind kind) {
  char* from;
  if (cudaError_t error = SymbolRange(symbol, offset, size, &from)) return error;
  return FinishCopy(cudaMemcpyAsync(to, from, size, kind, nullptr), to, from, kind);
}

KFEMU_EXPORT cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) {
  return SymbolRange(symbol, 0, 0, reinterpret_cast<char**>(address));
}

KFEMU_EXPORT cudaError_t cudaGetSymbolSize(size_t* size, const void* symbol) {
  char* address;
  if (cudaError_t error = SymbolRange(symbol, 0, 0, &address)) return error;
  return *size = VariableOf(symbol)->size, cudaSuccess;
}

}  // namespace kfemu
