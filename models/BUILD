load("//rules:defs.bzl", "cuda_spill_test", "model", "quantized_checkpoint")
load("//rules/model:checkpoint.bzl", "model_layouts")
load(":families.bzl", "FAMILIES")
load(":kernels.bzl", "LLAMA_IMPORTS", "llama_kernels", "op_sources")

package(default_visibility = ["//visibility:public"])

exports_files(glob(["*.py", "*.tl"]))

filegroup(name = "oracles", srcs = glob(["*.py"]))

# llama.tl and what it imports.
filegroup(name = "llama", srcs = ["llama.tl"] + LLAMA_IMPORTS)

[
    model(
        name = name + "_" + backend,
        srcs = [source + ".tl" for source in family.sources] + op_sources(family.ops) + [":llama"],
        backend = backend,
        checkpoint = family.checkpoint,
        kernels = llama_kernels(backend, family.without) + ["//kernels/%s:%s" % (op, backend) for op in family.ops],
        oracle = family.sources[0] + ".py",
    )
    for name, family in FAMILIES.items()
    for backend in ["cpu", "cuda"]
]

[
    model(
        name = "bert_" + backend,
        srcs = ["bert.tl"] + op_sources(["affine", "matmul", "packed_attention"]),
        backend = backend,
        checkpoint = "@minilm_l6",
        entry_points = ["encode"],
        kernels = kernels,
        oracle = "bert.py",
        task = "embed",
    )
    for backend, kernels in {
        "cpu": ["//kernels/affine:cpu", "//kernels/packed_attention:cpu"],
        "cuda": ["//kernels/matmul:fast_cuda"],
    }.items()
]

cuda_spill_test(name = "spill_test", deps = llama_kernels("cuda") + ["//kernels/%s:cuda" % op for op in ["draw_token", "kv_append", "window_attention"]])

# With no kernels listed, every function is compiled from its body.
model(
    name = "llama2_tl_cpu",
    srcs = [":llama"],
    backend = "cpu",
    checkpoint = "@smollm2_135m",
    oracle = "llama.py",
)

model_layouts(
    name = "layouts",
    srcs = [family.sources[0] + ".tl" for family in FAMILIES.values()] +
           op_sources({op: None for family in FAMILIES.values() for op in family.ops}) + [":llama"],
    mains = {model_type: family.sources[0] + ".tl" for family in FAMILIES.values() for model_type in family.model_types},
)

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
