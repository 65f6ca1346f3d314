// Stream capture and graphs, used rightly and wrongly.

#include "cases.h"

struct Step {
  char padding[200];
  int factor;
};

__global__ void Add(int* value, int amount) { *value += amount; }
__global__ void Multiply(int* value, Step step) { *value *= step.factor; }
__global__ void AddFrom(int* value, const int* amount) { *value += *amount; }

// The graph of `calls`, whose capture must end as `expected`.
template <class Calls>
cudaGraph_t Captured(cudaStream_t stream, Calls calls, cudaError_t expected = cudaSuccess,
                     cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal) {
  cudaGraph_t graph;
  OK(cudaStreamBeginCapture(stream, mode));
  calls();
  EXPECT(cudaStreamEndCapture(stream, &graph) == expected && !graph == !!expected);
  return graph;
}

static cudaGraphExec_t Instantiated(cudaGraph_t graph) {
  cudaGraphExec_t executable;
  OK(cudaGraphInstantiate(&executable, graph));
  OK(cudaGraphDestroy(graph));
  return executable;
}

CASE(a_capture_runs_nothing_and_keeps_its_arguments) {
  cudaStream_t stream = NewStream();
  int* value = OnDevice<int>(1);
  Step step = {{}, 10};
  cudaGraph_t graph = Captured(stream, [&] {
    Add<<<2, 1, 0, stream>>>(value, 1);
    Multiply<<<1, 1, 0, stream>>>(value, step);
    cudaStreamCaptureStatus status;
    OK(cudaStreamIsCapturing(stream, &status));
    EXPECT(status == cudaStreamCaptureStatusActive);
  });
  step.factor = 0;
  size_t nodes;
  OK(cudaGraphGetNodes(graph, nullptr, &nodes));
  EXPECT(nodes == 2 && Fetch(value) == 0);
  cudaGraphNode_t handles[3];
  cudaGraphNodeType type;
  OK(cudaGraphGetNodes(graph, handles, &++nodes));
  OK(cudaGraphNodeGetType(handles[1], &type));
  EXPECT(nodes == 2 && !handles[2] && type == cudaGraphNodeTypeKernel);
  cudaGraphExec_t executable = Instantiated(graph);
  OK(cudaGraphLaunch(executable, stream));
  OK(cudaGraphLaunch(executable, nullptr));
  EXPECT(Fetch(value) == 220);
  OK(cudaGraphExecDestroy(executable));
  EXPECT(cudaGraphLaunch(executable, stream) == cudaErrorInvalidValue);
  EXPECT(cudaGraphDestroy(graph) == cudaErrorInvalidValue);
}

CASE(copies_read_the_host_at_each_launch) {
  cudaStream_t stream = NewStream();
  int *value = OnDevice<int>(2), *host;
  OK(cudaMallocHost(&host, sizeof *host));
  cudaGraphExec_t executable = Instantiated(Captured(stream, [&] {
    OK(cudaMemsetAsync(value, 0, 4, stream));
    OK(cudaMemcpyAsync(value + 1, host, 4, cudaMemcpyHostToDevice, stream));
    for (int twice = 0; twice < 2; twice++) AddFrom<<<1, 1, 0, stream>>>(value, value + 1);
    OK(cudaMemcpyAsync(host, value, 4, cudaMemcpyDeviceToHost, stream));
    OK(cudaLaunchHostFunc(stream, [](void* data) { ++*(int*)data; }, host));
  }));
  *host = 3;
  for (int expected : {7, 15}) {
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaStreamSynchronize(stream));
    EXPECT(*host == expected);
  }
}

CASE(an_update_changes_arguments_grids_and_kernels_but_no_more) {
  cudaStream_t stream = NewStream();
  int* value = OnDevice<int>(1);
  auto add = [&] { Add<<<1, 1, 0, stream>>>(value, 1); };
  cudaGraphExec_t executable = Instantiated(Captured(stream, add));
  auto update = [&](auto calls, cudaGraphExecUpdateResult result, int afterwards) {
    cudaGraphExecUpdateResultInfo info;
    const cudaError_t status = cudaGraphExecUpdate(executable, Captured(stream, calls), &info);
    EXPECT(info.result == result && cudaGetLastError() == status);
    EXPECT(status == (result ? cudaErrorGraphExecUpdateFailure : cudaSuccess));
    OK(cudaGraphLaunch(executable, stream));
    EXPECT(Fetch(value) == afterwards);
  };
  update([&] { Add<<<3, 1, 0, stream>>>(value, 5); }, cudaGraphExecUpdateSuccess, 15);
  update([&] { Multiply<<<1, 1, 0, stream>>>(value, {{}, 2}); }, cudaGraphExecUpdateSuccess, 30);
  update([&] { add(), add(); }, cudaGraphExecUpdateErrorTopologyChanged, 60);
  update([&] { cudaMemsetAsync(value, 0, 4, stream); }, cudaGraphExecUpdateErrorNodeTypeChanged,
         120);
}

CASE(streams_fork_and_must_join) {
  cudaStream_t stream = NewStream(), side = NewStream();
  int* value = OnDevice<int>(1);
  auto fork = [&] {
    Add<<<1, 1, 0, stream>>>(value, 1);
    OK(cudaStreamWaitEvent(side, Recorded(stream)));
    Add<<<1, 1, 0, side>>>(value, 2);
  };
  Captured(stream, fork, cudaErrorStreamCaptureUnjoined);
  cudaGraph_t graph = Captured(stream, [&] {
    fork();
    OK(cudaStreamWaitEvent(stream, Recorded(side)));
    Multiply<<<1, 1, 0, stream>>>(value, {{}, 10});
  });
  EXPECT(Fetch(value) == 0);
  OK(cudaGraphLaunch(Instantiated(graph), side));
  EXPECT(Fetch(value) == 30);
}

CASE(a_graph_owns_the_memory_that_it_allocates) {
  cudaStream_t stream = NewStream();
  int *value = OnDevice<int>(1), *own;
  size_t before, after, total;
  OK(cudaMemGetInfo(&before, &total));
  cudaGraphExec_t executable = Instantiated(Captured(stream, [&] {
    OK(cudaMallocAsync(&own, 4, stream));
    Add<<<1, 1, 0, stream>>>(own, 3);  // Fresh memory holds -1, at every launch.
    AddFrom<<<1, 1, 0, stream>>>(value, own);
    OK(cudaFreeAsync(own, stream));
    EXPECT(cudaFreeAsync(value, stream) == cudaErrorInvalidValue);
  }));
  for (int twice = 0; twice < 2; twice++) OK(cudaGraphLaunch(executable, stream));
  EXPECT(Fetch(value) == 4);
  OK(cudaGraphExecDestroy(executable));
  OK(cudaMemGetInfo(&after, &total));
  EXPECT(after == before);
}

CASE(forbidden_calls_spoil_a_capture) {
  cudaStream_t stream = NewStream(cudaStreamDefault);
  int *value = OnDevice<int>(1), *more, host;
  cudaEvent_t earlier = Recorded(stream);
  auto spoils = [&](cudaError_t error, auto call) {
    auto calls = [&] {
      EXPECT(call() == error);
      EXPECT(cudaMemsetAsync(value, 1, 4, stream) == cudaErrorStreamCaptureInvalidated);
    };
    Captured(stream, calls, cudaErrorStreamCaptureInvalidated);
  };
  spoils(cudaErrorStreamCaptureUnsupported, [&] { return cudaStreamSynchronize(stream); });
  spoils(cudaErrorStreamCaptureUnsupported, [&] { return cudaDeviceSynchronize(); });
  spoils(cudaErrorStreamCaptureUnsupported, [&] { return cudaMalloc(&more, 4); });
  spoils(cudaErrorStreamCaptureUnsupported, [&] { return cudaFree(value); });
  spoils(cudaErrorStreamCaptureImplicit,
         [&] { return cudaMemcpy(&host, value, 4, cudaMemcpyDeviceToHost); });
  spoils(cudaErrorStreamCaptureIsolation, [&] { return cudaStreamWaitEvent(stream, earlier); });
  spoils(cudaErrorCapturedEvent, [&] { return cudaEventSynchronize(Recorded(stream)); });
  Captured(stream, [&] { OK(cudaMalloc(&more, 4)); }, cudaSuccess, cudaStreamCaptureModeRelaxed);
  EXPECT(Fetch(value) == 0);

  cudaGraph_t graph;
  EXPECT(cudaStreamEndCapture(stream, &graph) == cudaErrorIllegalState);
  EXPECT(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal) ==
         cudaErrorStreamCaptureUnsupported);
}

CASE(a_graph_that_outlives_its_buffer) {
  // fault: use after free
  cudaStream_t stream = NewStream();
  int* value = OnDevice<int>(1);
  cudaGraphExec_t executable =
      Instantiated(Captured(stream, [&] { Add<<<1, 1, 0, stream>>>(value, 1); }));
  OK(cudaFree(value));
  cudaGraphLaunch(executable, stream);
}
