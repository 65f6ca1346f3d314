load("//rules/cc:prebuilt.bzl", "prebuilt_library")

package(default_visibility = ["//visibility:public"])

exports_files(["emulated.map", "exports.map"])

prebuilt_library(
    name = "c_api",
    includes = ["include/onnxruntime/core/session"],
    repository = "@onnxruntime",
)

cc_library(
    name = "headers",
    hdrs = ["custom_op.h", "ort.h"],
    deps = [":c_api", "//rules/kernel:headers"],
)

# The part of every custom op library that is not generated.
cc_library(
    name = "runtime",
    srcs = ["node.c", "register.c", "shapes.c", "threads.c"],
    linkopts = ["-lpthread"],
    deps = [":headers"],
    alwayslink = True,
)

cc_library(name = "cuda", srcs = ["cuda.c"], deps = [":headers", "//toolchains/cuda:runtime"])

cc_binary(name = "host", srcs = ["host.c"], linkshared = True, deps = [":headers"])
