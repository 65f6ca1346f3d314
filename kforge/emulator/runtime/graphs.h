// Work on a stream: it is done at once, or becomes a node of the graph that the stream is
// capturing.
#pragma once

#include <functional>

#include "api.h"

namespace kfemu {

// `work` must own all that CUDA reads at the time of the call, such as a kernel's arguments.
cudaError_t Enqueue(cudaStream_t stream, cudaGraphNodeType kind, std::function<void()> work);

bool IsCapturing(cudaStream_t stream);

// Each of these refuses a call that a capture under way forbids, and spoils that capture.
cudaError_t CheckWait(cudaStream_t stream, const char* call);
cudaError_t CheckDeviceWait(const char* call);
cudaError_t CheckEventWait(cudaEvent_t event, const char* call);
cudaError_t CheckUnsafeCall(const char* call);

// Through events, other streams fork from a capture and join it again.
cudaError_t CaptureRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t CaptureWait(cudaStream_t stream, cudaEvent_t event);

// cudaMallocAsync and cudaFreeAsync on a capturing stream. The graph owns the memory.
cudaError_t CaptureAllocation(cudaStream_t stream, void* memory);
cudaError_t CaptureFree(cudaStream_t stream, void* memory);

}  // namespace kfemu
