exports_files(["api.h"])

cc_library(
    name = "tokenizer",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//models:__subpackages__"],
    deps = ["//models/runtime:reading", "//toolchains/text:pcre2", "//toolchains/text:utf8proc"],
    alwayslink = True,
)
