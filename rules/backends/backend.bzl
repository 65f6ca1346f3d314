"""What the rules may ask of a backend. Each is one file in this folder, and a row of table.bzl."""

load("//rules/cc:cc.bzl", "cc")
load("//rules/cc:link.bzl", "default_flavour")

BackendInfo = provider(
    doc = "One kind of processor, and how kernels are built for it. `backend` fills in the defaults.",
    fields = {
        "name": "What `kernel(backend = ...)` calls it.",
        "attrs": "The private attributes that its functions read, with `pipeline_attrs(name)` if it takes MLIR. KERNEL_ATTRS has them.",
        "on_host": "Whether kernels run on the caller's own cores, rather than being launched on a GPU.",
        "languages": "The extensions of the sources that it takes.",
        "takes": "The same in words, for errors.",
        "compilers": "Each compiler, the default first, to the flags that make it report on its code.",
        "archs": "A function (ctx, own = []) from a target's own `archs` to those to compile for. None if it takes no `archs`.",
        "code_object": """Only if it is compile-only, and then it needs none of the fields below.
A function (job, llvm_ir, arch, fp, stem) to the File that a kernel gives.""",
        "facts": "What Python tools know of it: the fields of kforge.contract.backends.Backend.",
        "prefix": "What the names of its targets start with.",
        "example": "One of its targets, for errors.",
        "hint": "How to write any of them, for errors.",
        "best_first": "A function (ctx, targets) to those that it knows, the most capable first.",
        "chip_of": "A function (target) to the device that it is code for, which is what pins name.",
        "features": "A function (ctx, target, copts, archs = []) to the optional instructions that the tensor compiler may use in such a build.",
        "flavours": "The builds of each variant: one, or `gpu` and `emulated`.",
        "headers": "A function (ctx) to the CcInfos that every kernel compiles against and links.",
        "alike_from": "A function (ctx, files, info): the architecture from which on one check serves all.",
        "compile": """A function (ctx, unit, source) to an object. `source` has the object's `name`; the `file`, and
its `language` if that is C, C++ or CUDA; `flags`; more `inputs` and `outputs`; the File that it `included`; and `fixes`.
On the host, it adds PROBE_FLAGS if `unit.probed`.""",
        "wrap": """A function (job, code, unit, flags, inputs) to the object through which C calls `code`, which is
from `mlir.to_llvm`. Of `unit` it reads `emulated`, `archs`, `fp`, `may_fail` and `statuses`.""",
        "sealed_with": "A function (ctx) to the objects and `.ld` scripts that go into every sealed variant.",
        "links": "A function (ctx) to the linkables that all its kernels share, which are not sealed in.",
        "device": "A function (ctx, archs, link) to the `device` that runs a library with that CcInfo here.",
        "elsewhere": """A function (ctx, machine, target, archs, link, timed) to the same on one of `other_machines`, or None.
`target` is what the library is built for: empty for this machine, and in a timing also for any.""",
    },
)

def backend(name, **fields):
    defaults = dict(
        on_host = False,
        compilers = {},
        archs = None,
        code_object = None,
        chip_of = lambda target: target,
        features = lambda ctx, target, copts, archs = []: [],
        flavours = [name],
        headers = lambda ctx: [],
        alike_from = lambda ctx, files, info = None: 0,
        sealed_with = lambda ctx: [],
        links = lambda ctx: [],
        elsewhere = lambda ctx, machine, target, archs, link, timed: None,
    )
    return BackendInfo(name = name, **(defaults | fields))

def shipped_flavour(ctx, backend):
    """Which of its `flavours` goes into programs and libraries."""
    return default_flavour(ctx) if "emulated" in backend.flavours else backend.flavours[0]

def compile_for_host(ctx, unit, source, flags, **options):
    """For a backend's `compile`. `options` go to `cc.compile`."""
    return cc.compile(
        ctx,
        "%s/%s.o" % (unit.folder, source.name),
        source.file,
        unit.info,
        flags = flags,
        inputs = source.inputs,
        outputs = source.outputs,
        language = source.language,
        fp = unit.fp,
        vectorize = unit.vectorize,
        status = unit.status(source.name),
        source = source.included,
        fixes = source.fixes,
        **options
    )
