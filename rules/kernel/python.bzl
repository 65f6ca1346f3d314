"""NumPy as a language of the `kernel` rule. It is read, never run."""

load("//rules/backends:table.bzl", "BACKENDS")
load("//rules/cc:cc.bzl", "cc")
load("//rules/mlir:language.bzl", "holds_the_kernel", "translate")
load("//rules/mlir:mlir.bzl", "mlir")

VIAS = ["mlir", "c", "fortran"]

PYTHON_OPTIONS = {
    "via": attr.string(
        values = ["", "triton"] + VIAS,
        doc = "What NumPy in a `.py` source becomes: `mlir` (the default), `c` or `fortran`. [`triton`](triton.md) is for Triton.",
    ),
    "fusion": attr.value(doc = "How a `.py` source's loops are fused: `auto` (the default), `none`, `full`, a number or moves."),
}

# None of these changes a result. They let loops with `sqrt`, choices or helpers vectorise.
_FLAGS = {
    "c": ["-fwrapv", "-fno-math-errno", "-fno-trapping-math", "-DKF_LINKED"],
    "fortran": ["-fwrapv", "-fno-trapping-math", "-fno-range-check", "-finline-limit=2000"],
}

def read_fusion(value):
    """A `fusion` setting as a string."""
    if not ((type(value) == "int" and value >= 0) or (type(value) == "string" and value.strip())):
        fail('fusion: cannot read %r\n  fix: use "none", "auto", "full", a number, or moves like "L1+L3"' % (value,))
    return " ".join(str(value).split())

def settings_of(options):
    """A kernel's `via` and `fusion`, with their defaults."""
    return {"via": options.via or "mlir", "fusion": read_fusion("auto" if options.fusion == None else options.fusion)}

def _translated(ctx, src, unit):
    job = mlir.job(ctx, unit.folder + "/", src.short_path, unit.status)
    source = ctx.actions.declare_file("%s/%s.%s" % (unit.folder, unit.op.name, "c" if unit.via == "c" else "f90"))
    translate(job, unit, "python", {"source": source})
    return source

def compile_translated(ctx, src, unit):
    """Through C or Fortran."""
    if not holds_the_kernel(src, unit):
        return struct(files = [], ir = [], links = [])
    source = unit.once("translated", lambda: _translated(ctx, src, unit))
    flags, links = list(_FLAGS[unit.via]), [cc.linkable(flags = ["-lm"])]
    if unit.via == "fortran":
        # Without its prelude, gfortran does not swap `sin` for a vector form that rounds otherwise.
        flags += ["-nostdinc"] if unit.fp == "strict" else []
        links.insert(0, cc.fortran_runtime(ctx))
    elif unit.compiler == "clang" or (not unit.compiler and ctx.var["TOOLCHAIN"] == "locked"):
        flags.append("-Wno-pass-failed")
    return struct(files = [unit.compile("translated", source, flags)], ir = [source], links = links)

def nests_report(ctx, recipe, folder):
    """For the output group `nests`: the JSON File of `kforge explain --nests`."""
    fields = {name: getattr(recipe, name) for name in ("label", "srcs", "op", "where", "params", "fp")}
    unit = struct(backend = BACKENDS[recipe.backend], types = recipe.types[0], **(fields | settings_of(recipe.options)))
    report = ctx.actions.declare_file(folder + "/nests.json")
    translate(mlir.job(ctx, folder + "/", str(recipe.label)), unit, "nests", {"report": report})
    return report
