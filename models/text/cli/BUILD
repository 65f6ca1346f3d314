cc_library(
    name = "cli",
    srcs = glob(["*.cc", "*.h"]),
    visibility = ["//visibility:public"],
    deps = ["//models/text", "//models/text/tokenizer", "//toolchains/text:rapidjson"],
)
