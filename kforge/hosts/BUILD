py_library(
    name = "hosts",
    srcs = ["__init__.py"],
    visibility = [":__subpackages__"],
    deps = ["//kforge:errors"],
)
