# Timings depend on these, so they hold nothing that only a check needs, and import no NumPy.

package(default_visibility = ["//visibility:public"])

py_library(
    name = "cpu",
    srcs = ["__init__.py", "cpu.py", "device.py"],
    deps = ["//kforge:errors", "//kforge/runtime:abi"],
)

py_library(
    name = "devices",
    srcs = glob(
        ["*.py"],
        exclude = ["__init__.py", "cpu.py", "device.py"],
    ),
    deps = [":cpu", "//toolchains/python:cuda_bindings"],
)
