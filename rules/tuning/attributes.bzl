"""Checks a matrix's attributes, and describes them for kforge.tuning.matrix."""

load("//rules/backends:table.bzl", "BACKENDS", "COMPILERS")
load("//rules/cc:compile.bzl", "FP_FLAGS", "VECTORIZE_FLAGS")
load("//rules/cc:compiler.bzl", "declared_compilers", "is_label", "name_of")
load("//rules/cc:loops.bzl", "VECLIBS", "check_autopar")
load("//rules/general:structs.bzl", "replaced")
load("//rules/kernel:languages.bzl", "is_numpy")
load("//rules/kernel:op.bzl", "chosen_types", "type_combinations")
load("//rules/kernel:providers.bzl", "KernelInfo", "RecipeInfo")
load("//rules/kernel:python.bzl", "VIAS", "read_fusion", "settings_of")

EVERY_CALL = "True"
SYSTEM_COMPILER = "system"  # whichever is the default on PATH

_MAX_BUDGET = 2000
_CHOICES = {
    "compilers": COMPILERS,
    "fp": list(FP_FLAGS),
    "veclib": list(VECLIBS),
    "vectorize": list(VECTORIZE_FLAGS),
    "via": VIAS,
}

def _require_distinct(what, values):
    seen = {}
    for value in values:
        if value in seen:
            fail("%s lists %r twice\n  fix: remove one" % (what, value))
        seen[value] = None

def _with_compilers(recipe, declared):
    """The recipe, which the matrix's declared compilers can compile too if it is for the CPU."""
    if not declared or not BACKENDS[recipe.backend].on_host:
        return recipe
    for name, compiler in recipe.declared.items():
        if declared.get(name, compiler).tools != compiler.tools:
            fail("compilers: %s uses another compiler that is also called %s\n  fix: rename one" % (str(recipe.label), name))
    more = [name for name in declared if name not in recipe.declared]
    return replaced(recipe, compilers = recipe.compilers + more, declared = recipe.declared | declared)

def _read_kernels(ctx):
    if not ctx.attr.kernels:
        fail("kernels is empty\n  fix: list at least one kernel")
    recipes = [target[RecipeInfo] for target in ctx.attr.kernels]
    for recipe in recipes:
        if str(recipe.op.label) != str(recipes[0].op.label):
            fail("kernels: %s implements %s, but %s implements %s\n  fix: make one matrix for each op" % tuple([
                str(label)
                for label in (recipes[0].label, recipes[0].op.label, recipe.label, recipe.op.label)
            ]))
    return {str(recipe.label): _with_compilers(recipe, declared_compilers(ctx, ctx.attr.compilers)) for recipe in recipes}

def _read_params(params, declared):
    if type(params) != "dict":
        fail('params must be a dict\n  fix: write it like {"ROWS": [1, 2, 4]}')
    for name, values in params.items():
        if name not in declared:
            fix = "use one of " + ", ".join(declared) if declared else "add params = {%r: DEFAULT} to a kernel" % name
            fail("params: no kernel declares %r\n  fix: %s" % (name, fix))
        if type(values) != "list" or not values or [v for v in values if type(v) not in ("int", "float", "bool", "string")]:
            fail("params: %s must be a list of one or more numbers or strings\n  fix: write it like [1, 2, 4]" % name)
        _require_distinct("params: " + name, values)
    return params

def _read_cases(cases):
    if cases == "auto":
        return [EVERY_CALL]
    if type(cases) != "list" or [case for case in cases if type(case) != "string"]:
        fail('cases must be a list of conditions, or "auto"\n  fix: write it like ["T == 1", "T > 1"]')
    cases = [" ".join(case.split()) for case in cases]
    if not cases or "" in cases:
        fail('cases needs one or more conditions\n  fix: leave it out, or write it like ["T == 1", "T > 1"]')
    if "auto" in cases:
        fail('cases: "auto" is not a condition\n  fix: write cases = "auto", with no brackets')
    _require_distinct("cases", cases)
    if EVERY_CALL in cases[:-1]:
        fail('cases: nothing is left for those after "True"\n  fix: put it last')
    return cases

def _read_fusions(ctx, recipes):
    if type(ctx.attr.fusion) != "list":
        fail('fusion must be a list\n  fix: write it like ["none", "auto", "full"], or range(8)')
    for name in ("via", "fusion"):
        if getattr(ctx.attr, name) and not any([is_numpy(recipe) for recipe in recipes.values()]):
            fail("%s: no kernel has a .py source of NumPy\n  fix: remove it" % name)
    fusions = [read_fusion(value) for value in ctx.attr.fusion]
    _require_distinct("fusion", fusions)
    return fusions

def describe_kernel(label, recipe):
    """The fields of kforge.tuning.matrix.Kernel."""
    return {name: getattr(recipe, name) for name in ("params", "compiler", "fp", "vectorize", "veclib", "autopar", "backend", "compilers")} | {
        "kernel": label,
        "declared": list(recipe.declared),
        "on_host": BACKENDS[recipe.backend].on_host,
        "extensions": [src.extension for src in recipe.srcs],
        "unrestricted": not recipe.where and len(recipe.types) == len(type_combinations(recipe.op.types)),
    } | (settings_of(recipe.options) if is_numpy(recipe) else {})

def _describe_pins(ctx, file, recipes):
    """The fields of kforge.tuning.pins.PinsFile."""
    return {
        "name": file.short_path if file else "",
        "text": file and ctx.read(file) or "",
        "choices": _CHOICES | {"compiler": COMPILERS + [SYSTEM_COMPILER] + [name for recipe in recipes.values() for name in recipe.declared]},
    }

def read_matrix(ctx, forced):
    """The checked attributes, as a struct that outlives `ctx`. `forced` pins replace the file's."""
    attr = ctx.attr
    recipes = _read_kernels(ctx)
    op = recipes.values()[0].op
    declared = sorted({name: None for recipe in recipes.values() for name in recipe.params})
    for name, allowed in _CHOICES.items():
        _require_distinct(name, getattr(attr, name))
        for value in getattr(attr, name):
            if value not in allowed and not (name == "compilers" and is_label(value)):
                fail("%s: there is no %r\n  fix: use %s" % (name, value, ", ".join(allowed)))
    compilers = [name_of(compiler) for compiler in attr.compilers]
    _require_distinct("compilers", compilers)
    _require_distinct("autopar", [check_autopar(threads) for threads in attr.autopar])
    chosen_types(ctx, op)  # fails if the op lacks one of `types`
    if attr.budget != None and (type(attr.budget) != "int" or attr.budget < 1 or attr.budget > _MAX_BUDGET):
        fail("budget must be a whole number from 1 to %d\n  fix: give the number of variants to measure, such as 100" % _MAX_BUDGET)
    if attr.search == "adaptive" and not attr.budget:
        fail('search = "adaptive" needs a budget\n  fix: add one, such as budget = 100')
    if attr.seed < 0 or (attr.seed and attr.search != "adaptive"):
        fail('seed is a whole number from 0, for search = "adaptive"\n  fix: remove it')
    if type(attr.min_speedup) not in ("int", "float") or attr.min_speedup < 1:
        fail("min_speedup is a ratio of at least 1\n  fix: write 1.03 for three percent")
    if attr.timeout < 1:
        fail("timeout must be at least 1 second")
    shared = {"label": str(ctx.label), "cases": _read_cases(attr.cases), "toolchain": ctx.var["TOOLCHAIN"]}
    shared["derives_cases"] = attr.cases == "auto"
    space = shared | {
        "kernels": [describe_kernel(label, recipe) for label, recipe in recipes.items()],
        "params": _read_params(attr.params, declared),
        "options": {"compiler": compilers, "fusion": _read_fusions(ctx, recipes)} |
                   {name: getattr(attr, name) for name in ("fp", "vectorize", "veclib", "autopar", "via")},
        "where": attr.where,
        "budget": attr.budget,
    }
    return struct(
        op = op,
        recipes = recipes,
        variants = {str(kernel[RecipeInfo].label): kernel[KernelInfo].parts[0] for kernel in attr.kernels},
        backends = list({recipe.backend: None for recipe in recipes.values()}),
        judge = attr._judge[DefaultInfo].files_to_run,
        pins_file = ctx.file.pins,
        described = {
            "matrix": space,
            "pins": _describe_pins(ctx, ctx.file.pins, recipes),
            "forced": forced,
            "op": {"signature": op.signature, "types": list(op.types)},
        },
        **(shared | {name: getattr(attr, name) for name in ["alignment", "budget", "cold", "min_speedup", "search", "seed", "timeout", "types"]})
    )
