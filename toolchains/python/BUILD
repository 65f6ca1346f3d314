load("//rules/python:python.bzl", "py_installed_library")

package(default_visibility = ["//visibility:public"])

exports_files(["boot.py", "launcher.sh", "precompile.py"])

# Each is a python_distribution in WORKSPACE.default.
[
    py_installed_library(
        name = name,
        distribution = "@py_" + name,
    )
    for name in [
        "cuda_bindings",
        "jinja2",
        "lark",
        "ml_dtypes",
        "networkx",
        "numpy",
        "onnx",
        "onnxruntime",
        "packaging",
        "pyelftools",
        "safetensors",
        "tokenizers",
    ]
]

py_installed_library(name = "onnxscript", distribution = "@onnxscript")

py_installed_library(name = "site_packages", distribution = "@host_site_packages")
