package(default_visibility = ["//visibility:public"])

py_library(
    name = "operators",
    srcs = ["__init__.py", "operators.py"],
    deps = ["//kforge/contract", "//kforge/hosts"],
)

py_binary(
    name = "table",
    srcs = ["table.py"],
    data = ["operators.c.jinja"],
    isolated = True,
    main_module = "kforge.hosts.onnx.table",
    deps = [":operators", "//kforge/contract:render"],
)

py_library(
    name = "host",
    srcs = ["host.py", "values.py"],
    deps = [":operators", "//toolchains/python:onnx"],
)

py_binary(
    name = "check",
    srcs = ["caller.py", "check.py"],
    isolated = True,
    main_module = "kforge.hosts.onnx.check",
    deps = [":host", "//kforge/checking:harness"],
)

py_binary(
    name = "model",
    srcs = ["custom_nodes.py", "model.py", "standard_nodes.py"],
    isolated = True,
    main_module = "kforge.hosts.onnx.model",
    deps = [":host"],
)
