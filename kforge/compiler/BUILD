package(default_visibility = ["//visibility:public"])

py_binary(
    name = "compiler",
    srcs = glob(["**/*.py"]),
    data = [
        "model/entry_points.cc.in",
        "model/exports.cc.in",
        "model/exports.h.in",
        "python/library.py.in",
        "text/helpers.c.in",
        "text/helpers.f90.in",
        "tl/grammar.lark",
        "tl/library.tl",
    ],
    isolated = True,
    main_module = "kforge.compiler.__main__",
    deps = ["//kforge/contract", "//toolchains/python:lark"],
)
