load(":bench.bzl", "bench")

package(default_visibility = ["//visibility:public"])

bench(name = "bench", src = "stopwatch.c")
