load("//rules/mlir:toolchain.bzl", "mlir_pipeline", "mlir_toolchain")
load(":stages.bzl", "CPU_STAGES", "CUDA_STAGES", "ROCM_STAGES")

package(default_visibility = ["//visibility:public"])

mlir_toolchain(
    name = "mlir",
    compiler = "//kforge/compiler",
    host_headers = glob(["host/*.h"]),
    locked = "@mlir",
    system = "@system_mlir",
)

mlir_pipeline(name = "cpu", stages = CPU_STAGES)

mlir_pipeline(name = "cuda", stages = CUDA_STAGES)

mlir_pipeline(name = "rocm", stages = ROCM_STAGES)

# The tensor language is emitted as loops over buffers, so it needs only the last stage.
mlir_pipeline(name = "tl_cpu", stages = {"llvm": CPU_STAGES["llvm"]})

mlir_pipeline(name = "tl_cuda", stages = {"nvvm": CUDA_STAGES["nvvm"]})

mlir_pipeline(name = "tl_rocm", stages = {"rocdl": ROCM_STAGES["rocdl"]})
