package(default_visibility = ["//visibility:public"])

exports_files(["model.h"])

# Errors, files and JSON.
cc_library(
    name = "reading",
    srcs = ["error.cc", "file.cc", "json.cc"],
    hdrs = ["error.h", "file.h", "json.h"],
    deps = ["//toolchains/text:rapidjson"],
)

# All that a forward pass sees of the runtime.
cc_library(
    name = "architecture",
    hdrs = ["architecture.h", "tensor.h"],
    deps = ["//rules/kernel:headers"],
)

cc_library(
    name = "device",
    srcs = ["threads.cc"],
    hdrs = ["device.h", "model.h", "threads.h"],
    deps = [":architecture", ":reading"],
)

cc_library(
    name = "blocks",
    srcs = ["blocks.cc"],
    hdrs = ["blocks.h"],
    # Fused multiply-adds would make the bytes depend on the CPU.
    copts = ["-O3", "-fno-fast-math", "-ffp-contract=off"],
    deps = [":architecture"],
)

# Checkpoints, and the types that their weights become.
cc_library(
    name = "weights",
    srcs = ["checkpoint.cc", "conversion.cc"],
    hdrs = ["checkpoint.h", "conversion.h"],
    linkopts = ["-pthread"],
    deps = [":blocks", ":device"],
)

cc_library(
    name = "cpu",
    srcs = ["device_cpu.cc"],
    copts = ["-fopenmp"],
    linkopts = ["-fopenmp"],
    deps = [":device"],
)

cuda_library(
    name = "cuda",
    srcs = ["cuda_graph.cc", "cuda_graph.h", "device_cuda.cu"],
    deps = [":device"],
)

# The C interface. It needs an architecture, and :cpu or :cuda.
cc_library(
    name = "runtime",
    srcs = [
        "executor.cc",
        "executor.h",
        "loader.cc",
        "loader.h",
        "model.cc",
        "session.cc",
        "session.h",
        "settings.cc",
        "settings.h",
    ],
    deps = [":device", ":weights", "//models/tokenizer"],
    alwayslink = True,
)
