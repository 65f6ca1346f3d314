# Each tool lists only what it imports, so that a change to one does not redo the others' actions.

package(default_visibility = ["//visibility:public"])

REFERENCES = [name + ".py" for name in """
    __init__ bound cases draw fold for_rules limits oracle plan pytorch references scalars space
    specials storage styles suite
""".split()]

py_library(
    name = "references",
    srcs = REFERENCES,
    deps = ["//kforge/contract", "//toolchains/python:ml_dtypes", "//toolchains/python:numpy"],
)

py_binary(
    name = "suite",
    isolated = True,
    main_module = "kforge.checking.suite",
    deps = [":references"],
)

DERIVATIVE = ["backward.py", "derivative.py", "slopes.py"]

py_binary(
    name = "derivative",
    srcs = DERIVATIVE,
    isolated = True,
    main_module = "kforge.checking.derivative",
    deps = [":references", "//kforge/contract:backward_domain"],
)

py_library(
    name = "harness",
    srcs = glob(
        ["*.py"],
        exclude = REFERENCES + DERIVATIVE + ["recheck.py"],
    ),
    deps = [
        ":references",
        "//kforge/devices",
        "//kforge/runtime:abi",
        "//toolchains/python:pyelftools",
    ],
)

py_binary(
    name = "check",
    isolated = True,
    main_module = "kforge.checking.check",
    deps = [":harness"],
)

py_binary(
    name = "dispatch",
    srcs = ["__init__.py", "dispatch.py"],
    isolated = True,
    main_module = "kforge.checking.dispatch",
    deps = ["//kforge:errors", "//toolchains/python:pyelftools"],
)
