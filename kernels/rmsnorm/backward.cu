#include "kernels/cuda.cuh"
#include "kernels/cuda/weights.h"

using namespace gpu;

constexpr int kMostParts = 512, kSlices = 8;

// A block takes every gridDim.x-th row, and sums their shares of d_weight in its row of `partial`.
template <class Element>
__global__ void rows(const float* x, const Element* weight, const float* d_y, float eps, float* d_x,
                     float* partial, int64_t T, int64_t D, bool wide) {
  partial += blockIdx.x * D;
  for (int64_t t = blockIdx.x; t < T; t += gridDim.x) {
    const float *row = x + t * D, *incoming = d_y + t * D;
    float squares = 0, products = 0;
    for (int64_t d = 8 * threadIdx.x; d < D; d += 8 * blockDim.x) {
      const Octet values = load(row, d, D, wide), weights = load(weight, d, D, wide);
      Octet d_normal = load(incoming, d, D, wide);
#pragma unroll
      for (int e = 0; e < 8; e++) d_normal.at[e] *= weights.at[e];
      squares = dot(values, values, squares);
      products = dot(d_normal, values, products);
    }
    const float scale = rsqrtf(block_reduce(squares, Sum()) / D + eps);
    const float along = block_reduce(products, Sum()) * scale / D;
#pragma unroll 4
    for (int64_t d = threadIdx.x; d < D; d += blockDim.x) {
      const float normal = row[d] * scale, gradient = incoming[d];
      d_x[t * D + d] = (gradient * to_float(weight[d]) - normal * along) * scale;
      partial[d] = (t == blockIdx.x ? 0 : partial[d]) + gradient * normal;
    }
  }
}

// A block takes a warp's width of columns. There are no atomics, so each run gives the same sums.
template <class Element>
__global__ void add_parts(const float* partial, Element* d_weight, int parts, int64_t D) {
  __shared__ float sums[kSlices][kWarp];
  const int64_t d = (int64_t)blockIdx.x * kWarp + threadIdx.x;
  float total = 0;
  for (int part = threadIdx.y; d < D && part < parts; part += blockDim.y) {
    total += partial[part * D + d];
  }
  sums[threadIdx.y][threadIdx.x] = total;
  __syncthreads();
  if (threadIdx.y || d >= D) return;
  for (int slice = 1; slice < blockDim.y; slice++) total += sums[slice][threadIdx.x];
  convert(total, d_weight[d]);
}

template <class Element>
static Element* like(const Element*, void* data) {
  return (Element*)data;
}

void rmsnorm_backward(const float* x, Weights weight, const float* d_y, float eps, float* d_x,
                      void* d_weight, float* partial, int64_t T, int64_t D, cudaStream_t stream) {
  const int parts = smaller(T, kMostParts);
  const dim3 block(kWarp, smaller(ceil_div(parts, 4), kSlices));
  weight.visit_floats([&](auto* gain) {
    rows<<<parts, threads_for(D, 512), 0, stream>>>(x, elements(gain), d_y, eps, d_x, partial, T, D,
                                                    is_wide(D, x, gain, d_y));
    add_parts<<<ceil_div(D, kWarp), block, 0, stream>>>(partial, like(elements(gain), d_weight),
                                                        parts, D);
  });
}
