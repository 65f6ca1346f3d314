cc_library(
    name = "cli",
    srcs = glob(["*.cc", "*.h"]),
    visibility = ["//visibility:public"],
    deps = ["//models/runtime:program", "//models/text", "//toolchains/text:rapidjson"],
)
