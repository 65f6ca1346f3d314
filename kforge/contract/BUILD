# Each tool lists only what it imports, so that a change to one does not redo the others' actions.

package(default_visibility = ["//visibility:public"])

py_library(name = "dtypes", srcs = ["__init__.py", "dtypes.py"])

py_library(
    name = "contract",
    srcs = [
        "backends.py",
        "contract.py",
        "domain.py",
        "expression.py",
        "route.py",
        "signature.py",
    ],
    deps = [":dtypes", "//kforge:errors"],
)

py_library(
    name = "render",
    srcs = ["render.py"],
    data = glob(["templates/*"]),
    deps = [":dtypes", "//toolchains/python:jinja2"],
)

py_binary(
    name = "generate",
    srcs = ["entry.py", "generate.py", "glue.py", "manifest.py", "require.py"],
    isolated = True,
    main_module = "kforge.contract.generate",
    deps = [":contract", ":render"],
)

py_binary(
    name = "require",
    srcs = ["require.py"],
    isolated = True,
    main_module = "kforge.contract.require",
    deps = [":contract"],
)
