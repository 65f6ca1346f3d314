// The libraries that an emulated program may be written against.
#include <cuda.h>
#include <cuda_runtime_api.h>

#if __has_include(<cublas_v2.h>)
#include <cublasLt.h>
#include <cublasXt.h>
#include <cublas_v2.h>
#endif
