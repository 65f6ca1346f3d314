cc_binary(
    name = "quantize",
    srcs = ["layout.cc", "layout.h", "main.cc"],
    visibility = ["//visibility:public"],
    deps = ["//models/runtime:weights", "//toolchains/text:rapidjson"],
)
