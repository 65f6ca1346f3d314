package(default_visibility = ["//visibility:public"])

exports_files(["launcher.sh"])

py_library(
    name = "testing",
    # A model's own oracle may build on those of the families.
    srcs = glob(["*.py"]) + ["//models:oracles"],
    deps = [
        "//kforge/runtime:models",
        "//toolchains/python:ml_dtypes",
        "//toolchains/python:numpy",
        "//toolchains/python:safetensors",
    ],
)

py_binary(
    name = "compare",
    isolated = True,
    main_module = "models.testing.compare",
    deps = [":testing"],
)
