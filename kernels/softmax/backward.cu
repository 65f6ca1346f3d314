#include "kernels/cuda.cuh"

using namespace gpu;

// One block for each row.
__global__ void __launch_bounds__(1024)
    rows(const float* y, const float* d_y, float scale, float* d_x, int64_t C, bool wide) {
  y += blockIdx.x * C, d_y += blockIdx.x * C, d_x += blockIdx.x * C;
  float products = 0;
  for (int64_t c = 8 * threadIdx.x; c < C; c += 8 * blockDim.x) {
    products = dot(load(y, c, C, wide), load(d_y, c, C, wide), products);
  }
  const float mean = block_reduce(products, Sum());
  for (int64_t c = 8 * threadIdx.x; c < C; c += 8 * blockDim.x) {
    Octet values = load(y, c, C, wide);
    const Octet incoming = load(d_y, c, C, wide);
#pragma unroll
    for (int e = 0; e < 8; e++) values.at[e] = values.at[e] * (incoming.at[e] - mean) * scale;
    store(d_x, c, C, wide, values);
  }
}

void softmax_backward(const float* y, const float* d_y, float temperature, float* d_x, int64_t R,
                      int64_t C, cudaStream_t stream) {
  rows<<<R, threads_for(C, 1024), 0, stream>>>(y, d_y, 1 / temperature, d_x, C,
                                               is_wide(C, y, d_y, d_x));
}
