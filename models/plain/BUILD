package(default_visibility = ["//visibility:public"])

# The task of a model that has only its own entry points.
cc_library(name = "plain", srcs = ["plain.cc"], deps = ["//models/runtime:api"], alwayslink = True)

cc_library(
    name = "program",
    srcs = ["main.cc"],
    deps = [":plain", "//models/runtime:program"],
)
