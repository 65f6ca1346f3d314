package(default_visibility = ["//visibility:public"])

cc_library(
    name = "simd",
    hdrs = ["blocks.h", "elementwise.h", "rotary.h", "simd.h", "threads.h", "tiles.h"],
)

cc_library(name = "linear", hdrs = glob(["linear*.h"]), deps = [":simd"])

cc_library(
    name = "gpu",
    hdrs = ["cuda.cuh"],
    # The second leaves out <cmath>'s Bessel functions and the like, a fifth of a small compile.
    defines = ["KF_OPAQUE_HALVES", "_GLIBCXX_BITS_SPECFUN_H"],
)

exports_files(["rounding.py"])
