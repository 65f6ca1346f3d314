#include "kernels/cuda.cuh"

using namespace gpu;

__global__ void gradients(const float* gate, const float* up, const float* d_y, float* d_gate,
                          float* d_up, int64_t count, bool wide) {
  const int64_t i = 8 * thread_number();
  if (i >= count) return;
  Octet gates = load(gate, i, count, wide), ups = load(up, i, count, wide);
  const Octet incoming = load(d_y, i, count, wide);
#pragma unroll
  for (int e = 0; e < 8; e++) {
    // The sigmoids of g and of -g, in a form that neither overflows nor cancels.
    const float g = gates.at[e], decay = expf(-fabsf(g)), large = 1 / (1 + decay);
    const float opened = g < 0 ? decay * large : large, closed = g < 0 ? large : decay * large;
    gates.at[e] = opened * (1 + g * closed) * ups.at[e] * incoming.at[e];
    ups.at[e] = g * opened * incoming.at[e];
  }
  store(d_gate, i, count, wide, gates);
  store(d_up, i, count, wide, ups);
}

void swiglu_backward(const float* gate, const float* up, const float* d_y, float* d_gate,
                     float* d_up, int64_t T, int64_t D, cudaStream_t stream) {
  constexpr int kThreads = 128;
  gradients<<<ceil_div(T * D, 8 * kThreads), kThreads, 0, stream>>>(
      gate, up, d_y, d_gate, d_up, T * D, is_wide(T * D, gate, up, d_y, d_gate, d_up));
}
