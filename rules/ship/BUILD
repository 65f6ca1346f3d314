package(default_visibility = ["//visibility:public"])

exports_files(["config.cmake.in", "library.pc.in", "version.cmake.in"])
