cc_library(
    name = "cli",
    srcs = glob(["*.cc", "*.h"]),
    visibility = ["//visibility:public"],
    deps = ["//models/runtime", "//models/tokenizer", "//toolchains/text:rapidjson"],
)
