__global__ void add(const float* x, const float* amount, float* y, int64_t size) {
  const int64_t i = blockIdx.x * int64_t{256} + threadIdx.x;
  if (i < size) y[i] = x[i] + *amount;
}

// The amount goes to the device through pinned memory, back, and there again.
void shift(const float* x, float by, float* y, float* amount, int64_t N, cudaStream_t stream) {
  static thread_local float* kept;
  float* pinned = mistake == 2 ? kept : nullptr;
  if (!pinned) cudaMallocHost(&pinned, sizeof *pinned);
  *(kept = pinned) = by;
  cudaMemcpyAsync(amount, pinned, sizeof by, cudaMemcpyHostToDevice, stream);
  if (mistake != 2) {
    cudaMemcpyAsync(pinned, amount, sizeof by, cudaMemcpyDeviceToHost, stream);
    if (mistake != 1) cudaStreamSynchronize(stream);
    const float pageable = *pinned;
    cudaMemcpyAsync(amount, &pageable, sizeof by, cudaMemcpyHostToDevice, stream);
    cudaFreeHost(pinned);
  }
  add<<<(N + 255) / 256, 256, 0, stream>>>(x, amount, y, N);
}
