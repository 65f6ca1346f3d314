def persistent_gemm(a, b):
    return a @ b
