#include "kernels/cuda/weights.h"

// backward.cu defines it for every type at once.
void rmsnorm_backward(const float* x, gpu::Weights weight, const float* d_y, float eps, float* d_x,
                      void* d_weight, float* partial, int64_t T, int64_t D, cudaStream_t stream);
