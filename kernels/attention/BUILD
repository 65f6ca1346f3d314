load("//kernels:defs.bzl", "tl_kernels")
load("//rules:defs.bzl", "kernel", "op", "tuning_matrix")

package(default_visibility = ["//visibility:public"])

op(
    name = "attention",
    signature = """(q: f32[T, H, Dh], keys: f16[G, S, Dh], values: f16[G, S, Dh], position: i64)
                   -> (y: f32[T, H, Dh])""",
    where = ["H % G == 0", "Dh <= 256", "position >= 0", "position + T <= S"],
    oracle = "attention.py",
    shapes = [
        {"T": 1, "H": 9, "Dh": 64, "G": 3, "S": 1024, "position": 1000},
        {"T": 1, "H": 4, "Dh": 128, "G": 1, "S": 512, "position": 300},
        {"T": 48, "H": 9, "Dh": 64, "G": 3, "S": 256, "position": 128},
    ],
)

kernel(
    name = "cpu",
    op = ":attention",
    srcs = ["attention.cc"],
    deps = ["//kernels:simd"],
    params = {"SPLIT": 128, "KEYS": 48, "TILE_ROWS": 4, "TILE_VECTORS": 3},
    scratch = {"partial": "f32[S / SPLIT + 2, H, Dh + 2]"},
)

DECODE = {"WARPS": 4, "KEYS": 4, "SPLIT": 128}

PARTIAL = {"partial": "f32[min(S / SPLIT + 1, 64), H, Dh + 2]"}

kernel(
    name = "cuda",
    op = ":attention",
    srcs = ["flash.cu", "attention.cu"],
    deps = ["//kernels/cuda:headers"],
    params = DECODE | {"TILE_QUERIES": 64, "TILE_KEYS": 64},
    precision = "tf32",
    scratch = PARTIAL,
)

# A few tokens are not rounded. This holds that code to the bound of f32.
kernel(
    name = "cuda_decode",
    op = ":attention",
    srcs = ["attention.cu"],
    deps = ["//kernels:gpu"],
    call = "attend_to_few(q, keys, values, position, S, y, partial, T, H, Dh, G, S, stream)",
    params = DECODE,
    scratch = PARTIAL,
    where = ["T <= 4"],
)

tuning_matrix(
    name = "fast",
    kernels = [":cpu"],
    params = {
        "SPLIT": [64, 128, 256],
        "KEYS": [48, 96],
        "TILE_ROWS": [4, 6, 8],
        "TILE_VECTORS": [2, 3],
    },
    cases = ["T == 1", "T > 1"],
    where = [
        # Decode and prefill share no parameter, so each case varies only its own.
        "case == 'T == 1' or SPLIT == 128",
        "case == 'T > 1' or (KEYS == 48 and TILE_ROWS == 4 and TILE_VECTORS == 3)",
        # Tiles that fill 16 registers, or 32.
        "TILE_ROWS * TILE_VECTORS in [12, 24]",
    ],
    cold = ["keys", "values"],
    pins = "fast.pins.json",
)

tuning_matrix(
    name = "fast_cuda",
    kernels = [":cuda"],
    params = {
        "WARPS": [4, 8],
        "KEYS": [2, 4, 8],
        "SPLIT": [64, 128, 256, 65536],
        "TILE_QUERIES": [32, 64, 128],
        "TILE_KEYS": [32, 64],
    },
    cases = ["T == 1", "T > 1"],
    where = [
        "case == 'T == 1' or (WARPS == 4 and KEYS == 4 and SPLIT == 128)",
        "case == 'T > 1' or (TILE_QUERIES == 64 and TILE_KEYS == 64)",
    ],
    cold = ["keys", "values"],
    pins = "fast_cuda.pins.json",
    # Until a GPU has pinned it, it only repeats :cuda.
    tags = ["manual"],
)

tl_kernels("attention")
