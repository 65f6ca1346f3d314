"""Lists every function of CUDA's and cuBLAS's headers, for the emulator's missing.c."""

load("//rules/cc:cc.bzl", "cc")
load("//rules/general:shell.bzl", "join", "quote")
load(":cuda.bzl", "CUDA_ATTRS", "cuda")

def _function_list_impl(ctx):
    compiler, headers = cc.tool(ctx, "clang"), cuda.runtime(ctx)
    preprocess = compiler.argv + headers.flags.to_list() + ["-E", "-P", "-x", "c", ctx.file.src.path]
    ctx.actions.run_shell(
        command = " ".join([
            join(preprocess + ["-o", ".tmp/declarations"]),
            "&& grep -oE '\\bcu(da|blas)?[A-Z][A-Za-z0-9_]* *\\(' .tmp/declarations",
            "| sed -E 's/ *\\(//; s/.*/FUNCTION(&)/' | sort -u >",
            quote(ctx.outputs.out.path),
        ]),
        inputs = depset([ctx.file.src] + compiler.inputs, transitive = [headers.headers]),
        outputs = [ctx.outputs.out],
        env = compiler.env,
        mnemonic = "ListFunctions",
        progress_message = "Listing CUDA's functions",
    )
    return [DefaultInfo(files = depset([ctx.outputs.out]))]

function_list = rule(
    implementation = _function_list_impl,
    doc = "Writes `FUNCTION(name)` for each CUDA or cuBLAS function that `src` declares.",
    attrs = CUDA_ATTRS | {
        "src": attr.label(mandatory = True, allow_single_file = True),
        "out": attr.output(mandatory = True),
    },
)
