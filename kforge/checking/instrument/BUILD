package(default_visibility = ["//visibility:public"])

# What instrumented code reports, on the CPU and on the emulator alike.
cc_library(
    name = "trace",
    srcs = ["trace.c"],
    hdrs = ["trace.h"],
    copts = ["-O2"],
    alwayslink = True,
)

# Stands in for the sanitizers' and OpenMP's runtimes. See probe.h.
cc_library(
    name = "runtime",
    srcs = ["probe.h", "runtime.c"],
    copts = ["-O2"],
    linkopts = ["-Wl,--wrap=" + name for name in """
        aligned_alloc calloc free malloc posix_memalign realloc
        __cxa_guard_acquire __cxa_guard_release pthread_create pthread_once
        pthread_mutex_lock pthread_mutex_trylock pthread_mutex_unlock
        pthread_rwlock_rdlock pthread_rwlock_wrlock pthread_rwlock_unlock
    """.split()],
    textual_hdrs = glob(
        ["*.c"],
        exclude = ["runtime.c", "trace.c"],
    ),
    deps = [":trace"],
    alwayslink = True,
)
