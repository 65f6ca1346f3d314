load("//models:families.bzl", "FAMILY_OF_TYPE")

package(default_visibility = ["//visibility:public"])

exports_files(["api.h"])

# Errors, files and JSON.
cc_library(
    name = "reading",
    srcs = ["error.cc", "file.cc", "json.cc"],
    hdrs = ["boundary.h", "error.h", "file.h", "json.h"],
    deps = ["//toolchains/text:rapidjson"],
)

# All that a model sees of the runtime.
cc_library(
    name = "entry_points",
    hdrs = ["entry_points.h", "shared_call.h", "tensor.h"],
    deps = ["//rules/kernel:headers"],
)

cc_library(
    name = "device",
    srcs = ["threads.cc"],
    hdrs = ["device.h", "threads.h"],
    deps = [":entry_points", ":reading"],
)

cc_library(
    name = "blocks",
    srcs = ["blocks.cc"],
    hdrs = ["blocks.h"],
    # Fused multiply-adds would make the bytes depend on the CPU.
    copts = ["-O3", "-fno-fast-math", "-ffp-contract=off"],
    deps = [":entry_points"],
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

# Loads a model and calls its entry points. It needs the model, and a device.
cc_library(
    name = "runtime",
    srcs = ["entry_points.cc", "executor.cc", "loader.cc", "lockstep.cc", "merger.cc", "session.cc", "settings.cc"],
    hdrs = ["executor.h", "loader.h", "lockstep.h", "merger.h", "session.h", "settings.h"],
    copts = ["'-DKF_FAMILIES=%s'" % FAMILY_OF_TYPE],
    deps = [":device", ":weights"],
)

# The part of the C interface that every model has. It needs a task.
cc_library(
    name = "api",
    srcs = ["api.cc", "caller.cc"],
    hdrs = ["api.h", "caller.h", "model.h"],
    deps = [":runtime"],
    alwayslink = True,
)

cc_library(
    name = "program",
    srcs = ["arguments.cc", "program.cc"],
    hdrs = ["arguments.h", "program.h"],
    deps = [":api"],
)
