py_library(
    name = "runfiles",
    srcs = ["__init__.py", "runfiles.py"],
    visibility = ["//visibility:public"],
)
