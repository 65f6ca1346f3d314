"""op: the contract that kernels implement."""

load(":providers.bzl", "OpInfo")

_MAX_COMBINATIONS = 64

# One thread gives the same sums on every machine, and leaves the cores to other actions.
# And malloc keeps what NumPy frees, as fresh pages would take a third of the time.
NUMPY_ENV = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}

def is_identifier(text):
    letters = text.replace("_", "a")
    return letters.isalnum() and not letters[0].isdigit() and all([c < "~" for c in text.elems()])

def type_combinations(types):
    """[{"W": "f32"}, {"W": "f16"}] for {"W": ["f32", "f16"]}."""
    combinations = [{}]
    for variable, choices in types.items():
        combinations = [known | {variable: choice} for known in combinations for choice in choices]
        if len(combinations) > _MAX_COMBINATIONS:
            fail("types: there are over %d combinations, and each is a compile" % _MAX_COMBINATIONS)
    return combinations

def chosen_types(ctx, op):
    """The combinations of the op's types that a kernel's `types` leaves."""
    for variable, choices in ctx.attr.types.items():
        allowed = op.types.get(variable, [])
        if not choices or any([choice not in allowed for choice in choices]):
            fail("types: %s = %r is not part of the op's types, %r" % (variable, choices, op.types))
    return type_combinations({
        variable: [choice for choice in choices if choice in ctx.attr.types.get(variable, choices)]
        for variable, choices in op.types.items()
    })

def read_params(ctx):
    params = ctx.attr.params
    valid = type(params) == "dict" and all([
        is_identifier(name) and type(value) in ("int", "float", "bool", "string")
        for name, value in params.items()
    ])
    if not valid:
        fail('params: cannot read %r\n  fix: give each name one default, like {"ROWS": 4}' % (params,))
    return params

def read_tolerance(tolerance):
    if tolerance == None:
        return None
    valid = type(tolerance) == "dict" and tolerance and all([
        key in ("rtol", "atol") and type(value) in ("int", "float") and value >= 0
        for key, value in tolerance.items()
    ])
    if not valid:
        fail('tolerance: cannot read %r\n  fix: write it like {"rtol": 1e-3, "atol": 1e-5}' % (tolerance,))
    return tolerance

def read_domain(domain):
    """kforge.contract.domain reads the rest."""
    if type(domain) != "dict" or not all([type(name) == "string" for name in domain]):
        fail('domain: cannot read %r\n  fix: write it like {"x": "finite", "p": [0, 1]}' % (domain,))
    infinite = (float("inf"), float("-inf"))
    return {
        name: [None if end in infinite else end for end in value] if type(value) in ("list", "tuple") else value
        for name, value in domain.items()
    }

def memory_of(shapes):
    """What an op's references, or a check, may take, in MB."""
    largest = 1
    for shape in shapes:
        size = 1
        for extent in shape.values():
            size *= max(int(extent), 1)
        largest = max(largest, size)
    return 1600 if largest > 1 << 22 or not shapes else 600

def _check_types(types):
    for variable, choices in types.items():
        if not choices or len(choices) != len({choice: None for choice in choices}):
            fail("types: %s must list one or more types, each once" % variable)
    type_combinations(types)

def _check_shapes(shapes):
    valid = type(shapes) == "list" and all([
        type(shape) == "dict" and all([type(size) in ("int", "float", "bool") for size in shape.values()])
        for shape in shapes
    ])
    if not valid:
        fail('shapes: cannot read %r\n  fix: write it like [{"T": 128, "D": 576}]' % (shapes,))

def _imports_pytorch(ctx, file):
    text = ctx.read(file, exact = False) if file.is_source and file.extension == "py" else None
    return bool(text) and ctx.compute("checking.imports_pytorch", source = text)

def _check_derivative(ctx, contract, oracle, backward):
    stamp = ctx.actions.declare_file(ctx.label.name + ".derivative")
    ctx.actions.run(
        executable = ctx.executable._derivative,
        arguments = [contract.path, backward.contract.path, stamp.path],
        inputs = [contract, backward.contract] + oracle + backward.oracle,
        outputs = [stamp],
        env = NUMPY_ENV,
        mnemonic = "Derivative",
        progress_message = "Checking that %s is the derivative of %s" % (str(backward.label), str(ctx.label)),
        execution_requirements = {"no-remote-exec": ""},
        memory = 600,
        timeout = 1800,
    )
    return stamp

def _op_impl(ctx):
    name = ctx.label.name
    if not is_identifier(name):
        fail("an op's name is also that of C and Python functions\n  fix: use letters, digits and _")
    _check_types(ctx.attr.types)
    _check_shapes(ctx.attr.shapes)
    oracle = [ctx.file.oracle] + ctx.files.oracle_deps
    contract = ctx.actions.declare_file(name + ".op.json")
    ctx.actions.write(contract, json.encode({
        "version": 1,
        "label": str(ctx.label),
        "name": name,
        "signature": ctx.attr.signature,
        "types": ctx.attr.types,
        "shapes": ctx.attr.shapes,
        "where": ctx.attr.where,
        "domain": read_domain(ctx.attr.domain),
        "tolerance": read_tolerance(ctx.attr.tolerance),
        "oracle": [file.path for file in oracle],
    }))
    oracle += [ctx.file._pytorch] if any([_imports_pytorch(ctx, file) for file in oracle]) else []
    suite = ctx.actions.declare_file(name + ".suite")
    ctx.actions.run(
        executable = ctx.executable._suite,
        arguments = [contract.path, suite.path],
        inputs = [contract] + oracle,
        outputs = [suite],
        env = NUMPY_ENV,
        mnemonic = "Oracle",
        progress_message = "Preparing the checks of " + str(ctx.label),
        execution_requirements = {"bulky": "", "no-remote-exec": ""},
        memory = memory_of(ctx.attr.shapes),
        timeout = 1800,
    )
    backward = ctx.attr.backward[OpInfo] if ctx.attr.backward else None
    derivative = _check_derivative(ctx, contract, oracle, backward) if backward else None
    return [
        DefaultInfo(files = depset([contract, suite] + ([derivative] if backward else []))),
        OpInfo(
            label = ctx.label,
            name = name,
            signature = ctx.attr.signature,
            types = ctx.attr.types,
            shapes = ctx.attr.shapes,
            where = ctx.attr.where,
            contract = contract,
            oracle = oracle,
            suite = suite,
            backward = backward,
            derivative = derivative,
        ),
    ]

op = rule(
    implementation = _op_impl,
    doc = """What a computation takes and gives, and the NumPy function that says what is right.

Its `name` also names the [oracle](kernels.md#oracles), the kernels' function and the entry point `kf_<name>`.""",
    attrs = {
        "signature": attr.string(
            mandatory = True,
            doc = "A [signature](kernels.md#signatures), such as `(x: f32[T, D], *, eps: f32 = 1e-5) -> (y: f32[T, D])`.",
        ),
        "types": attr.string_list_dict(
            doc = "The types that each type variable can take. Each combination, up to 64, is one compile, and the call chooses among them.",
        ),
        "oracle": attr.label(
            mandatory = True,
            allow_single_file = [".py"],
            doc = "Defines the function named like the op, or `kernel`, and perhaps `inputs`, `check` and `alternative`.",
        ),
        "oracle_deps": attr.label_list(
            allow_files = True,
            doc = "Your other Python files, which the oracle imports by file name, and data that it finds from `__file__`.",
        ),
        "shapes": attr.value(
            default = [],
            doc = "The sizes that are timed, and checked among many others. Each gives every dimension, and may give scalars.",
        ),
        "where": attr.string_list(doc = "Conditions that every call must meet."),
        "domain": attr.value(
            default = {},
            doc = 'The [values](kernels.md#the-contract) that a tensor may hold, as in `{"x": "finite", "p": [0, 1]}`. Callers see to it.',
        ),
        "tolerance": attr.value(
            doc = '`{"rtol": ..., "atol": ...}`, in place of the [derived bound](checks.md#the-bound) of float results.',
        ),
        "backward": attr.label(
            providers = [OpInfo],
            doc = "The op that gives its [gradients](gradients.md): it takes arguments by name and `d_y`, and returns `d_x`.",
        ),
        "_derivative": attr.label(default = "//kforge/checking:derivative", executable = True),
        "_pytorch": attr.label(default = "@py_torch", allow_single_file = True),
        "_suite": attr.label(default = "//kforge/checking:suite", executable = True),
    },
    provides = [OpInfo],
)
