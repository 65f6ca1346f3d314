cc_binary(
    name = "quantize",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = ["//models/runtime:weights", "//toolchains/text:rapidjson"],
)
