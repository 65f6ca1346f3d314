"""Calls the library with tvm-ffi alone, which takes the outputs after the arguments."""

import numpy as np
import tvm_ffi

ops = tvm_ffi.load_module("kforge-bin/libops.so")
x, weight = np.array([[1, 7]], np.float32), np.ones(2, np.float32)
y = np.empty_like(x)
ops.rmsnorm(x, weight, 0.0, y)  # eps is 0
print(y)
