// Streams and events. Unless it is captured, work is done when it is enqueued, so a wait only
// ends loans.
#include <ctime>
#include <set>
#include <vector>

#include "api.h"
#include "call.h"
#include "graphs.h"
#include "loans.h"
#include "stop.h"

namespace kfemu {
namespace {

struct Handle {
  enum Kind { kDestroyed, kStream, kEvent } kind;
  unsigned flags;
  double recorded_ms;
};

// A handle is an index, past the small values that name default streams. None is ever reused.
constexpr uintptr_t kFirstHandle = 0x100;

std::vector<Handle>& handles() {
  static auto* all = new std::vector<Handle>;
  return *all;
}

template <class T>
cudaError_t CreateHandle(T* result, Handle::Kind kind, unsigned flags) {
  DeviceLock lock;
  *result = reinterpret_cast<T>(kFirstHandle + handles().size());
  handles().push_back({kind, flags, 0});
  return cudaSuccess;
}

// Calls `use` on the live handle, or refuses.
template <class Use>
cudaError_t WithHandle(const void* handle, Handle::Kind kind, Use use) {
  DeviceLock lock;
  const uintptr_t index = reinterpret_cast<uintptr_t>(handle) - kFirstHandle;
  if (index < handles().size() && handles()[index].kind == kind) {
    use(handles()[index]);
    return cudaSuccess;
  }
  return Refuse(cudaErrorInvalidResourceHandle,
                Format("the %s was destroyed or never created",
                       kind == Handle::kStream ? "stream" : "event"));
}

cudaError_t DestroyHandle(const void* handle, Handle::Kind kind) {
  return WithHandle(handle, kind, [](Handle& live) { live.kind = Handle::kDestroyed; });
}

cudaError_t CheckEvent(cudaEvent_t event) {
  return WithHandle(event, Handle::kEvent, [](Handle&) {});
}

// The default streams are all null here.
std::set<cudaStream_t>& busy_streams() {
  static auto* all = new std::set<cudaStream_t>;
  return *all;
}

double NowMs() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec * 1e-6;
}

}  // namespace

cudaError_t CheckStream(cudaStream_t stream) {
  if (IsDefault(stream)) return cudaSuccess;
  return WithHandle(stream, Handle::kStream, [](Handle&) {});
}

bool IsLegacy(cudaStream_t stream) { return !stream || stream == cudaStreamLegacy; }

bool IsDefault(cudaStream_t stream) { return IsLegacy(stream) || stream == cudaStreamPerThread; }

bool IsBlocking(cudaStream_t stream) {
  unsigned flags = cudaStreamDefault;
  if (!IsDefault(stream))
    WithHandle(stream, Handle::kStream, [&](Handle& live) { flags = live.flags; });
  return !(flags & cudaStreamNonBlocking);
}

Counts counts;

KFEMU_EXPORT const Counts* kfemu_counts() { return &counts; }

void NoteWork(cudaStream_t stream) {
  DeviceLock lock;
  busy_streams().insert(IsDefault(stream) ? nullptr : stream);
  NoteLaunch(stream);
}

void NoteWait(cudaStream_t stream) {
  DeviceLock lock;
  ++counts.waits;
  busy_streams().erase(IsDefault(stream) ? nullptr : stream);
}

void NoteWaitForAll() {
  DeviceLock lock;
  ++counts.waits;
  busy_streams().clear();
  NoteDeviceWait();
}

KFEMU_EXPORT int kfemu_default_stream_is_busy() {
  DeviceLock lock;
  return busy_streams().count(nullptr);
}

KFEMU_EXPORT int kfemu_is_busy_besides(cudaStream_t stream) {
  DeviceLock lock;
  return busy_streams().size() > busy_streams().count(stream);
}

KFEMU_EXPORT cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return CreateHandle(stream, Handle::kStream, flags);
}

KFEMU_EXPORT cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

KFEMU_EXPORT cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return cudaStreamCreateWithFlags(stream, flags);
}

KFEMU_EXPORT cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = 0;
  return cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return DestroyHandle(stream, Handle::kStream);
}

KFEMU_EXPORT cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  NoteWait(stream);
  NoteHostWait(stream);
  if (cudaError_t error = CheckWait(stream, "cudaStreamSynchronize")) return error;
  return Settle(ProgressOf(stream)), cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (cudaError_t error = CheckWait(stream, "cudaStreamQuery")) return error;
  return SettleIfAskedAgain(ProgressOf(stream)) ? cudaSuccess : cudaErrorNotReady;
}

KFEMU_EXPORT cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event,
                                             unsigned flags) {
  if (flags) Stop(Outcome::kUnsupported, "events as nodes of a graph (cudaEventWaitExternal)");
  if (cudaError_t error = CheckStream(stream)) return error;
  if (cudaError_t error = CheckEvent(event)) return error;
  NoteEventWait(event, stream);
  if (cudaError_t error = CaptureWait(stream, event)) return error;
  if (!IsCapturing(stream)) OrderStreamAfter(stream, event);
  return cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function,
                                            void* data) {
  return Enqueue(stream, cudaGraphNodeTypeHost, [=] { RevealAll(), function(data); });
}

KFEMU_EXPORT cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback,
                                               void* data, unsigned) {
  if (cudaError_t error = CheckWait(stream, "cudaStreamAddCallback")) return error;
  return Enqueue(stream, cudaGraphNodeTypeHost,
                 [=] { RevealAll(), callback(stream, cudaSuccess, data); });
}

KFEMU_EXPORT cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return CreateHandle(event, Handle::kEvent, flags);
}

KFEMU_EXPORT cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

KFEMU_EXPORT cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return DestroyHandle(event, Handle::kEvent);
}

KFEMU_EXPORT cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (cudaError_t error = CheckStream(stream)) return error;
  if (cudaError_t error = CaptureRecord(event, stream)) return error;
  if (!IsCapturing(stream)) NoteWait(stream);  // Whoever records an event is taken to wait for it.
  if (!IsCapturing(stream)) OrderEventAfter(event, stream);
  NoteEventRecord(event, stream);
  return WithHandle(event, Handle::kEvent, [](Handle& live) {
    if (!(live.flags & cudaEventDisableTiming)) live.recorded_ms = NowMs();
  });
}

KFEMU_EXPORT cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream,
                                                  unsigned flags) {
  if (flags) Stop(Outcome::kUnsupported, "events as nodes of a graph (cudaEventRecordExternal)");
  return cudaEventRecord(event, stream);
}

KFEMU_EXPORT cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (cudaError_t error = CheckEvent(event)) return error;
  if (cudaError_t error = CheckEventWait(event, "cudaEventQuery")) return error;
  if (!SettleIfAskedAgain(ProgressOf(event))) return cudaErrorNotReady;
  return NoteHostWait(event), cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (cudaError_t error = CheckEvent(event)) return error;
  if (cudaError_t error = CheckEventWait(event, "cudaEventSynchronize")) return error;
  NoteHostWait(event);
  return Settle(ProgressOf(event)), cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  double from = 0, to = 0;
  if (WithHandle(start, Handle::kEvent, [&](Handle& live) { from = live.recorded_ms; }) ||
      WithHandle(end, Handle::kEvent, [&](Handle& live) { to = live.recorded_ms; })) {
    return cudaErrorInvalidResourceHandle;
  }
  if (from == 0 || to == 0) {
    return Refuse(cudaErrorInvalidResourceHandle,
                  "an event has no time: it was never recorded, "
                  "or has cudaEventDisableTiming");
  }
  return *ms = to - from, cudaSuccess;
}

}  // namespace kfemu
