# Each tool lists only what it imports, so that a change to one does not redo the others' actions.

package(default_visibility = ["//visibility:public"])

# These need only the standard library, so wheels carry them.
py_library(name = "vendored", srcs = ["__init__.py", "dtypes.py", "evaluation.py"])

exports_files(["dtypes.py", "evaluation.py"])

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
    deps = [":vendored", "//kforge:errors"],
)

py_library(name = "backward_domain", srcs = ["backward_domain.py"], deps = [":contract"])

py_library(
    name = "render",
    srcs = ["render.py"],
    data = glob(["templates/*"]),
    deps = [":vendored", "//toolchains/python:jinja2"],
)

py_binary(
    name = "generate",
    srcs = ["entry.py", "generate.py", "glue.py", "manifest.py", "require.py"],
    isolated = True,
    main_module = "kforge.contract.generate",
    deps = [":backward_domain", ":contract", ":render"],
)

py_binary(
    name = "require",
    srcs = ["require.py"],
    isolated = True,
    main_module = "kforge.contract.require",
    deps = [":contract"],
)
