load("//rules/kernel:guard.bzl", "objects_for_any_cpu")

package(default_visibility = ["//visibility:public"])

cc_library(name = "headers", hdrs = ["hosts.h"], strip_include_prefix = "/rules/kernel/hosts", deps = ["//rules/kernel:headers"])

# Every shared library of ops holds these. No check links them.
objects_for_any_cpu(name = "hosts", srcs = ["python.c", "tvm_ffi.c", "xla.c"], headers = ":headers")
