load(":guard.bzl", "objects_for_any_cpu")

package(default_visibility = ["//visibility:public"])

exports_files(["emulated.map", "exports.map", "guard.ld", "include/kforge/abi.h", "probe.map"])

# <kforge/abi.h> and <kforge/kernel.h>, and what generated code includes.
cc_library(name = "headers", hdrs = glob(["include/kforge/*.h"]), strip_include_prefix = "include")

# `seal` adds it to every CPU variant.
objects_for_any_cpu(name = "guard", srcs = ["guard.c"], headers = ":headers")
