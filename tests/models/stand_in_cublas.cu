// The part of cuBLAS that kernels/cuda/cublas.cu calls, as its manual defines it, for the emulator.

#include <assert.h>
#include <cublas_v2.h>
#include <stdint.h>

struct cublasContext {
  cudaStream_t stream;
  bool has_workspace;
};

// A column-major matrix, which may be transposed.
struct Operand {
  const void* data;
  cudaDataType type;
  cublasOperation_t operation;
  int64_t leading;

  __device__ float operator()(int row, int column) const {
    const int64_t at = operation == CUBLAS_OP_N ? row + column * leading : column + row * leading;
    if (type == CUDA_R_32F) return ((const float*)data)[at];
    if (type == CUDA_R_16F) return ((const __half*)data)[at];
    return ((const __nv_bfloat16*)data)[at];
  }
};

__global__ void Multiply(Operand a, Operand b, float* c, int64_t leading, int n, int k) {
  const int row = blockIdx.x, column = blockIdx.z * gridDim.y + blockIdx.y;
  if (column >= n) return;
  double sum = 0;
  for (int i = 0; i < k; i++) sum += (double)a(row, i) * b(i, column);
  c[row + column * leading] = sum;
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return *handle = new cublasContext{}, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return *handle = {stream, false}, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  if ((uintptr_t)workspace % 256) return CUBLAS_STATUS_INVALID_VALUE;
  cudaMemsetAsync(workspace, 0xff, 4, handle->stream);
  cudaMemsetAsync((char*)workspace + bytes - 4, 0xff, 4, handle->stream);
  return handle->has_workspace = true, CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusString(cublasStatus_t) { return "refused by the stand-in"; }

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b,
                            int m, int n, int k, const void* alpha, const void* a,
                            cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                            int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t) {
  assert(handle->has_workspace && *(const float*)alpha == 1 && *(const float*)beta == 0);
  if (a_type != b_type || c_type != CUDA_R_32F || compute != CUBLAS_COMPUTE_32F) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (lda < (on_a == CUBLAS_OP_N ? m : k) || ldb < (on_b == CUBLAS_OP_N ? k : n) || ldc < m) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const int layers = n / 65535 + 1;
  const dim3 grid(m, (n + layers - 1) / layers, layers);
  Multiply<<<grid, 1, 0, handle->stream>>>({a, a_type, on_a, lda}, {b, b_type, on_b, ldb},
                                           (float*)c, ldc, n, k);
  return CUBLAS_STATUS_SUCCESS;
}

// Unlike in a GEMM, m and n are the sizes of `a` before it is transposed.
cublasStatus_t cublasSgemv(cublasHandle_t handle, cublasOperation_t on_a, int m, int n,
                           const float* alpha, const float* a, int lda, const float* x, int x_step,
                           const float* beta, float* y, int y_step) {
  assert(x_step == 1 && y_step == 1);
  const int rows = on_a == CUBLAS_OP_N ? m : n, k = m + n - rows;
  return cublasGemmEx(handle, on_a, CUBLAS_OP_N, rows, 1, k, alpha, a, CUDA_R_32F, lda, x,
                      CUDA_R_32F, k, beta, y, CUDA_R_32F, rows, CUBLAS_COMPUTE_32F,
                      CUBLAS_GEMM_DEFAULT);
}
