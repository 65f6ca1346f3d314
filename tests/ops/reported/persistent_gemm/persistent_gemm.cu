// https://github.com/vllm-project/vllm-xpu-kernels/pull/586
// One block clears the shared work counter inside the kernel, so another block may first draw a
// stale value from it.
#include <math.h>
#include <stdint.h>

constexpr int kTile = 64;

// A block starts with the tile of its own number, and draws further tiles from the counter.
__global__ void multiply(const float* a, const float* b, float* c, unsigned long long* counter,
                         int64_t M, int64_t K, int64_t N) {
  __shared__ int64_t next;
  if (BAD && blockIdx.x == 0 && threadIdx.x == 0) *counter = 0;
  for (int64_t tile = blockIdx.x; tile * kTile < M * N;) {
    const int64_t at = tile * kTile + threadIdx.x;
    if (at < M * N) {
      const int64_t m = at / N, n = at % N;
      double sum = 0;
      for (int64_t k = 0; k < K; k++) sum += (double)a[m * K + k] * b[k * N + n];
      c[at] = sum;
    }
    if (threadIdx.x == 0) next = gridDim.x + atomicAdd(counter, 1ULL);
    __syncthreads();
    tile = next;
    __syncthreads();
  }
}

void persistent_gemm(const float* a, const float* b, float* c, int64_t* counter, int64_t M,
                     int64_t K, int64_t N, cudaStream_t stream) {
  if (!BAD) cudaMemsetAsync(counter, 0, sizeof *counter, stream);
  multiply<<<32, kTile, 0, stream>>>(a, b, c, (unsigned long long*)counter, M, K, N);
}
