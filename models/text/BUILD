package(default_visibility = ["//visibility:public"])

exports_files(["api.h"])

# Gives a model in C++ its entry points. A link takes it only if nothing else defines them.
cc_library(
    name = "architecture",
    srcs = ["architecture.cc"],
    hdrs = ["architecture.h"],
    include_prefix = "models/runtime",
    deps = ["//models/runtime:entry_points"],
)

# Text generation and its C interface, over the entry points that //rules/model:tasks.bzl asks for.
cc_library(
    name = "text",
    srcs = ["api.cc", "builder.cc", "builder.h", "generator.cc", "generator.h"],
    hdrs = ["api.h"],
    deps = [":architecture", "//models/runtime:api", "//models/text/tokenizer"],
    alwayslink = True,
)
