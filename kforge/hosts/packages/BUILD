package(default_visibility = ["//visibility:public"])

py_binary(
    name = "bind",
    srcs = ["__init__.py", "bind.py", "dotnet.py", "python.py"],
    data = glob(["templates/*"]),
    isolated = True,
    main_module = "kforge.hosts.packages.bind",
    deps = ["//kforge/contract", "//kforge/contract:render", "//kforge/hosts"],
)

py_library(
    name = "packing",
    srcs = ["__init__.py", "manylinux.py", "pack.py"],
    deps = ["//kforge/contract", "//kforge/hosts", "//toolchains/python:packaging", "//toolchains/python:pyelftools"],
)

py_binary(name = "pack", isolated = True, main_module = "kforge.hosts.packages.pack", deps = [":packing"])

py_binary(
    name = "hub",
    srcs = ["hub.py"],
    isolated = True,
    main_module = "kforge.hosts.packages.hub",
    deps = [":packing"],
)
