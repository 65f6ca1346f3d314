load("@kforge//rules:defs.bzl", "kernel_library", "kernel_wheel")

# Gradients need a kernel of each op's backward op in the same library.
kernel_library(
    name = "ops",
    kernels = [
        "@kforge//kernels/%s:%s" % (op, kernel)
        for op in ["rmsnorm", "softmax", "swiglu"]
        for kernel in ["cpu", "backward_cpu"]
    ],
)

kernel_wheel(name = "wheel", library = ":ops", distribution = "layers", version = "1.0")
