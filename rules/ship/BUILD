package(default_visibility = ["//visibility:public"])

exports_files(["config.cmake.in", "library.pc.in", "model.py.in", "version.cmake.in"])
