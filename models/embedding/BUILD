package(default_visibility = ["//visibility:public"])

exports_files(["api.h"])

# Embeds texts, over the entry point that //rules/model:tasks.bzl asks for.
cc_library(
    name = "embedding",
    srcs = ["embedder.cc", "recipe.cc", "recipe.h"],
    hdrs = ["api.h"],
    deps = ["//models/runtime:api", "//models/text/tokenizer"],
    alwayslink = True,
)

cc_library(
    name = "program",
    srcs = ["main.cc"],
    deps = [":embedding", "//models/runtime:program"],
)
