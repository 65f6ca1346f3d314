package(default_visibility = ["//visibility:public"])

py_library(name = "errors", srcs = ["__init__.py", "errors.py"])
