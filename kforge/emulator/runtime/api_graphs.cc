// Stream capture, and the graphs that it makes. A graph's nodes run in the order of their capture.
#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "graphs.h"
#include "loans.h"
#include "regions.h"
#include "stop.h"

namespace kfemu {
namespace {

// The nodes that the next one must follow, in ascending order.
using Frontier = std::vector<size_t>;

struct Node {
  cudaGraphNodeType kind;
  Frontier after;
  std::function<void()> work;
};

using Graph = std::vector<Node>;

struct Capture {
  cudaStream_t origin;
  cudaStreamCaptureMode mode;
  pthread_t thread = pthread_self();
  bool spoiled = false;
  Graph graph;
  std::map<cudaStream_t, Frontier> streams;
  std::map<cudaEvent_t, Frontier> events;
  std::vector<void*> unfreed;
};

struct GraphState {
  std::vector<Capture> captures;
  std::map<uintptr_t, Graph> graphs, executables;
  uintptr_t last_handle = 0;
};

GraphState& graph_state() {
  static auto* state = new GraphState;
  return *state;
}

template <class Test>
Capture* FindCapture(Test test) {
  for (Capture& capture : graph_state().captures) {
    if (test(capture)) return &capture;
  }
  return nullptr;
}

Capture* CaptureOf(cudaStream_t stream) {
  return FindCapture([=](Capture& capture) { return capture.streams.count(stream); });
}

Capture* CaptureOf(cudaEvent_t event) {
  return FindCapture([=](Capture& capture) { return capture.events.count(event); });
}

cudaError_t Spoil(Capture* capture, cudaError_t error, const std::string& why) {
  if (!capture) return cudaSuccess;
  capture->spoiled = true;
  return Refuse(error, why);
}

cudaError_t RefuseSpoiled() {
  return Refuse(cudaErrorStreamCaptureInvalidated, "an earlier call spoiled this capture");
}

// The legacy stream waits for every blocking stream, which it cannot do while one is captured.
cudaError_t CheckLegacy(cudaStream_t stream) {
  if (!IsLegacy(stream)) return cudaSuccess;
  Capture* blocking = FindCapture([](Capture& capture) {
    return std::any_of(capture.streams.begin(), capture.streams.end(),
                       [](auto& member) { return IsBlocking(member.first); });
  });
  return Spoil(blocking, cudaErrorStreamCaptureImplicit,
               "the default stream is used while a blocking stream is being captured");
}

bool Contains(const Frontier& frontier, size_t node) {
  return std::binary_search(frontier.begin(), frontier.end(), node);
}

bool IsJoined(Capture& capture) {
  for (auto& [stream, frontier] : capture.streams) {
    for (size_t last : frontier) {
      auto follows = [=](const Node& node) { return Contains(node.after, last); };
      if (!Contains(capture.streams[capture.origin], last) &&
          std::none_of(capture.graph.begin() + last, capture.graph.end(), follows)) {
        return false;
      }
    }
  }
  return true;
}

template <class Handle>
Handle Keep(std::map<uintptr_t, Graph>& kept, Graph graph) {
  kept[++graph_state().last_handle] = std::move(graph);
  return reinterpret_cast<Handle>(graph_state().last_handle);
}

Graph* Find(std::map<uintptr_t, Graph>& kept, const void* handle) {
  const auto found = kept.find(reinterpret_cast<uintptr_t>(handle));
  if (found != kept.end()) return &found->second;
  Refuse(cudaErrorInvalidValue, "the graph was destroyed or never created");
  return nullptr;
}

cudaError_t Discard(std::map<uintptr_t, Graph>& kept, const void* handle) {
  DeviceLock lock;
  if (!Find(kept, handle)) return cudaErrorInvalidValue;
  return kept.erase(reinterpret_cast<uintptr_t>(handle)), cudaSuccess;
}

cudaGraphExecUpdateResult Compare(const Graph& before, const Graph& after) {
  if (before.size() != after.size()) return cudaGraphExecUpdateErrorTopologyChanged;
  for (size_t i = 0; i < before.size(); ++i) {
    if (before[i].after != after[i].after) return cudaGraphExecUpdateErrorTopologyChanged;
    if (before[i].kind != after[i].kind) return cudaGraphExecUpdateErrorNodeTypeChanged;
    // CUDA does not promise to update these, so a program must be ready for a refusal.
    if (before[i].kind == cudaGraphNodeTypeMemAlloc) return cudaGraphExecUpdateErrorNotSupported;
  }
  return cudaGraphExecUpdateSuccess;
}

}  // namespace

cudaError_t Enqueue(cudaStream_t stream, cudaGraphNodeType kind, std::function<void()> work) {
  DeviceLock lock;
  if (cudaError_t error = CheckStream(stream)) return error;
  if (cudaError_t error = CheckLegacy(stream)) return error;
  Capture* capture = CaptureOf(stream);
  if (!capture) {
    counts.launches += kind == cudaGraphNodeTypeKernel;
    const Borrower borrower(stream);
    return work(), cudaSuccess;
  }
  if (capture->spoiled) return RefuseSpoiled();
  capture->graph.push_back({kind, capture->streams[stream], std::move(work)});
  capture->streams[stream] = {capture->graph.size() - 1};
  return cudaSuccess;
}

bool IsCapturing(cudaStream_t stream) {
  DeviceLock lock;
  return CaptureOf(stream);
}

cudaError_t CheckWait(cudaStream_t stream, const char* call) {
  DeviceLock lock;
  if (cudaError_t error = CheckStream(stream)) return error;
  if (cudaError_t error = CheckLegacy(stream)) return error;
  return Spoil(CaptureOf(stream), cudaErrorStreamCaptureUnsupported,
               Format("%s on a stream that is being captured", call));
}

cudaError_t CheckDeviceWait(const char* call) {
  DeviceLock lock;
  return Spoil(FindCapture([](Capture&) { return true; }), cudaErrorStreamCaptureUnsupported,
               Format("%s while a stream is being captured", call));
}

cudaError_t CheckEventWait(cudaEvent_t event, const char* call) {
  DeviceLock lock;
  return Spoil(CaptureOf(event), cudaErrorCapturedEvent,
               Format("%s of an event that was recorded in a capture", call));
}

cudaError_t CheckUnsafeCall(const char* call) {
  DeviceLock lock;
  Capture* strict = FindCapture([](Capture& capture) {
    return capture.mode == cudaStreamCaptureModeGlobal ||
           (capture.mode == cudaStreamCaptureModeThreadLocal &&
            pthread_equal(capture.thread, pthread_self()));
  });
  return Spoil(strict, cudaErrorStreamCaptureUnsupported,
               Format("%s during a capture that is not cudaStreamCaptureModeRelaxed", call));
}

cudaError_t CaptureRecord(cudaEvent_t event, cudaStream_t stream) {
  DeviceLock lock;
  if (cudaError_t error = CheckLegacy(stream)) return error;
  for (Capture& capture : graph_state().captures) capture.events.erase(event);
  if (Capture* capture = CaptureOf(stream)) capture->events[event] = capture->streams[stream];
  return cudaSuccess;
}

cudaError_t CaptureWait(cudaStream_t stream, cudaEvent_t event) {
  DeviceLock lock;
  Capture *source = CaptureOf(event), *own = CaptureOf(stream);
  if (own && own != source) {
    return Spoil(own, source ? cudaErrorStreamCaptureMerge : cudaErrorStreamCaptureIsolation,
                 "a stream that is being captured waits for an event from outside its capture");
  }
  if (IsLegacy(stream) && source) {
    return Spoil(source, cudaErrorStreamCaptureImplicit, "the default stream cannot be captured");
  }
  if (!source) return CheckLegacy(stream);
  Frontier& frontier = source->streams[stream];
  for (size_t node : source->events[event]) {
    const auto place = std::lower_bound(frontier.begin(), frontier.end(), node);
    if (place == frontier.end() || *place != node) frontier.insert(place, node);
  }
  return cudaSuccess;
}

cudaError_t CaptureAllocation(cudaStream_t stream, void* memory) {
  DeviceLock lock;
  CaptureOf(stream)->unfreed.push_back(memory);
  const std::shared_ptr<void> owner(memory, [](void* unused) {
    if (Region* region = Memory::Get().AllocationAt(unused)) Memory::Get().Free(*region);
  });
  return Enqueue(stream, cudaGraphNodeTypeMemAlloc, [owner] {
    const Region* region = Memory::Get().AllocationAt(owner.get());
    if (region) memset(region->storage, kPoison, region->size);
  });
}

cudaError_t CaptureFree(cudaStream_t stream, void* memory) {
  DeviceLock lock;
  std::vector<void*>& unfreed = CaptureOf(stream)->unfreed;
  const auto found = std::find(unfreed.begin(), unfreed.end(), memory);
  if (found == unfreed.end()) {
    return Refuse(cudaErrorInvalidValue, "a graph frees memory that it did not allocate");
  }
  unfreed.erase(found);
  return Enqueue(stream, cudaGraphNodeTypeMemFree, [] {});
}

KFEMU_EXPORT cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  DeviceLock lock;
  if (cudaError_t error = CheckStream(stream)) return error;
  if (IsLegacy(stream)) {
    return Refuse(cudaErrorStreamCaptureUnsupported, "the default stream cannot be captured");
  }
  if (CaptureOf(stream)) return Refuse(cudaErrorIllegalState, "the stream is being captured");
  graph_state().captures.push_back({stream, mode});
  graph_state().captures.back().streams[stream] = {};
  return cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  DeviceLock lock;
  *graph = nullptr;
  Capture* open = CaptureOf(stream);
  if (!open) return Refuse(cudaErrorIllegalState, "the stream is not being captured");
  if (open->origin != stream) {
    return Spoil(open, cudaErrorStreamCaptureUnmatched, "the capture began on another stream");
  }
  if (open->mode != cudaStreamCaptureModeRelaxed && !pthread_equal(open->thread, pthread_self())) {
    return Spoil(open, cudaErrorStreamCaptureWrongThread, "the capture began on another thread");
  }
  Capture capture = std::move(*open);
  std::vector<Capture>& captures = graph_state().captures;
  captures.erase(captures.begin() + (open - captures.data()));
  if (capture.spoiled) return RefuseSpoiled();
  if (!IsJoined(capture)) {
    return Refuse(cudaErrorStreamCaptureUnjoined,
                  "a stream forked from the capture, and nothing "
                  "waited for its work");
  }
  if (!capture.unfreed.empty()) Stop(Outcome::kUnsupported, "memory that outlives its graph");
  *graph = Keep<cudaGraph_t>(graph_state().graphs, std::move(capture.graph));
  return cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                               cudaStreamCaptureStatus* status) {
  DeviceLock lock;
  const Capture* capture = CaptureOf(stream);
  *status = !capture           ? cudaStreamCaptureStatusNone
            : capture->spoiled ? cudaStreamCaptureStatusInvalidated
                               : cudaStreamCaptureStatusActive;
  return CheckStream(stream);
}

KFEMU_EXPORT cudaError_t cudaGraphGetNodes(cudaGraph_t handle, cudaGraphNode_t* nodes,
                                           size_t* count) {
  DeviceLock lock;
  Graph* graph = Find(graph_state().graphs, handle);
  if (!graph) return cudaErrorInvalidValue;
  for (size_t i = 0; nodes && i < *count; ++i) {
    nodes[i] = i < graph->size() ? reinterpret_cast<cudaGraphNode_t>(&(*graph)[i]) : nullptr;
  }
  *count = nodes ? std::min(*count, graph->size()) : graph->size();
  return cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, cudaGraphNodeType* type) {
  if (!node) return Refuse(cudaErrorInvalidValue, "cudaGraphNodeGetType of a null node");
  return *type = reinterpret_cast<const Node*>(node)->kind, cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t handle,
                                              unsigned long long flags) {
  DeviceLock lock;
  if (flags & cudaGraphInstantiateFlagDeviceLaunch) {
    Stop(Outcome::kUnsupported, "graphs that the device launches");
  }
  const Graph* graph = Find(graph_state().graphs, handle);
  if (!graph) return cudaErrorInvalidValue;
  ++counts.instantiations;
  *executable = Keep<cudaGraphExec_t>(graph_state().executables, *graph);
  return cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable,
                                                       cudaGraph_t handle,
                                                       unsigned long long flags) {
  return cudaGraphInstantiate(executable, handle, flags);
}

KFEMU_EXPORT cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t handle,
                                             cudaGraphExecUpdateResultInfo* info) {
  DeviceLock lock;
  *info = {cudaGraphExecUpdateError};
  Graph* before = Find(graph_state().executables, executable);
  const Graph* after = Find(graph_state().graphs, handle);
  if (!before || !after) return cudaErrorInvalidValue;
  info->result = Compare(*before, *after);
  // Programs try an update and instantiate if it fails, so this is not worth a line on stderr.
  if (info->result) return SetLastError(cudaErrorGraphExecUpdateFailure);
  *before = *after;
  return cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
  DeviceLock lock;
  return Find(graph_state().executables, executable) ? CheckStream(stream) : cudaErrorInvalidValue;
}

KFEMU_EXPORT cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  DeviceLock lock;
  const Graph* graph = Find(graph_state().executables, executable);
  if (!graph) return cudaErrorInvalidValue;
  if (cudaError_t error = CheckWait(stream, "cudaGraphLaunch")) return error;
  ++counts.graph_launches;
  NoteWork(stream);
  const Borrower borrower(stream);
  for (const Node& node : *graph) node.work();
  return cudaSuccess;
}

KFEMU_EXPORT cudaError_t cudaGraphDestroy(cudaGraph_t handle) {
  return Discard(graph_state().graphs, handle);
}

KFEMU_EXPORT cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return Discard(graph_state().executables, executable);
}

}  // namespace kfemu
