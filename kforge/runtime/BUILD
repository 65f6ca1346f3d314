package(default_visibility = ["//visibility:public"])

py_library(name = "abi", srcs = ["__init__.py", "abi.py"])

# Calls a built library with nothing but NumPy. Its imports are relative, so a wheel can carry it.
py_library(
    name = "library",
    srcs = [
        "custom_ops.py",
        "errors.py",
        "function.py",
        "gradients.py",
        "jax_ops.py",
        "kinds.py",
        "library.py",
        "native.py",
        "shapes.py",
        "streams.py",
        "tensors.py",
        "torch_gradients.py",
    ],
    deps = [":abi", "//kforge/contract:vendored", "//toolchains/python:ml_dtypes", "//toolchains/python:numpy"],
)

py_library(name = "models", srcs = glob(["models/*.py"]) + ["building.py"], deps = [":library"])

filegroup(
    name = "vendored",
    srcs = glob(
        ["*.py"],
        exclude = ["__init__.py", "building.py"],
    ) + ["//kforge/contract:dtypes.py", "//kforge/contract:evaluation.py"],
)

filegroup(
    name = "vendored_models",
    srcs = glob(
        ["models/*.py"],
        exclude = ["models/__init__.py"],
    ) + [":vendored"],
)
