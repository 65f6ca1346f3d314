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

py_library(
    name = "nodes",
    srcs = ["custom_nodes.py", "nodes.py", "standard_nodes.py"],
    deps = [":host"],
)

py_binary(
    name = "rewrite",
    srcs = ["comparison.py", "pattern.py", "rewrite.py", "samples.py"],
    isolated = True,
    main_module = "kforge.hosts.onnx.rewrite",
    deps = [":nodes", "//toolchains/python:onnxscript", "//toolchains/python:packaging"],
)

py_binary(
    name = "model",
    srcs = ["model.py"],
    isolated = True,
    main_module = "kforge.hosts.onnx.model",
    deps = [":nodes"],
)
