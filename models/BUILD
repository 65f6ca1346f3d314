load("//rules:defs.bzl", "cuda_spill_test", "model", "quantized_checkpoint")
load(":kernels.bzl", "LLAMA_IMPORTS", "llama_kernels")

package(default_visibility = ["//visibility:public"])

exports_files(["llama.py", "llama.tl", "qwen2.py", "qwen2.tl"])

# llama.tl and what it imports.
filegroup(name = "llama", srcs = ["llama.tl"] + LLAMA_IMPORTS)

model(
    name = "llama2_cpu",
    srcs = [":llama"],
    backend = "cpu",
    checkpoint = "@smollm2_135m",
    kernels = llama_kernels("cpu"),
    oracle = "llama.py",
)

model(
    name = "llama2_cuda",
    srcs = [":llama"],
    backend = "cuda",
    checkpoint = "@smollm2_135m",
    kernels = llama_kernels("cuda"),
    oracle = "llama.py",
)

cuda_spill_test(name = "spill_test", deps = llama_kernels("cuda") + ["//kernels/draw_token:cuda"])

# With no kernels listed, every function is compiled from its body.
model(
    name = "llama2_tl_cpu",
    srcs = [":llama"],
    backend = "cpu",
    checkpoint = "@smollm2_135m",
    oracle = "llama.py",
)

[
    model(
        name = "qwen2_" + backend,
        srcs = ["qwen2.tl", ":llama"],
        backend = backend,
        kernels = llama_kernels(backend),
        oracle = "qwen2.py",
    )
    for backend in ["cpu", "cuda"]
]

[
    quantized_checkpoint(
        name = "smollm2_135m_" + format,
        checkpoint = "@smollm2_135m",
        format = format,
        # A wildcard build fetches no weights.
        tags = ["manual"],
    )
    for format in ["q8_0", "q4_0"]
]
