package(default_visibility = ["//visibility:public"])

py_binary(
    name = "bind",
    srcs = ["__init__.py", "bind.py", "dotnet.py", "python.py"],
    data = glob(["templates/*"]),
    isolated = True,
    main_module = "kforge.hosts.packages.bind",
    deps = ["//kforge/contract", "//kforge/contract:render", "//kforge/hosts"],
)

py_binary(
    name = "pack",
    srcs = ["__init__.py", "manylinux.py", "pack.py"],
    isolated = True,
    main_module = "kforge.hosts.packages.pack",
    deps = ["//kforge/contract", "//kforge/hosts", "//toolchains/python:packaging", "//toolchains/python:pyelftools"],
)
