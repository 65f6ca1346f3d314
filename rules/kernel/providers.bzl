"""What ops and kernels give to the rules that tune, link and ship them."""

OpInfo = provider(
    doc = "An op's contract, and the references that its kernels are checked against.",
    fields = {
        "label": "Of the op.",
        "name": "Of the function that kernels define; the entry point is `kf_<name>`.",
        "signature": "As written.",
        "types": "Type variable to the types that it can take.",
        "shapes": "What is timed.",
        "where": "Conditions on every call.",
        "contract": "A JSON File, for kforge.contract.contract.",
        "oracle": "The oracle's File, then those that it imports.",
        "suite": "The File of cases, references and bounds.",
        "backward": "The OpInfo of its backward op, or None.",
        "derivative": "With `backward`, a File that is made only if that op's oracle is the derivative of this one's.",
    },
)

RecipeInfo = provider(
    doc = "All that `build_variant` needs to compile one kernel with other settings.",
    fields = {
        "label": "Of the kernel.",
        "op": "Its OpInfo.",
        "backend": "The name of its backend, in //rules/backends:table.bzl.",
        "srcs": "The source Files, without headers.",
        "info": "The CcInfo that they compile against and link with.",
        "copts": "Flags, one word each.",
        "call": "The statement that calls existing code, or empty.",
        "params": "The tunable names, with their defaults.",
        "where": "What this implementation needs.",
        "strided": "The tensors that it takes with strides.",
        "scratch": "Buffer name to its type.",
        "types": "A list with one dict, of type variable to type, for each compile.",
        "compiler": "The one that the user chose, or empty.",
        "compilers": "Those that can compile it, the default first.",
        "declared": "Those of them that a `cc_compiler` declares: name to CompilerInfo.",
        "fp": "The floating-point level.",
        "vectorize": "The vectoriser's setting.",
        "veclib": "The vector maths library.",
        "autopar": "The most threads that gcc may share a loop among, or 0.",
        "archs": "GPU architectures; none for a CPU.",
        "tolerance": "Replaces the derived bound, unless None.",
        "waive": "The names of the emulator's findings that it lets pass.",
        "precision": "The type that operands of products may be rounded to, or empty.",
        "domain": "The values that its tensors may hold, beyond the op's.",
        "alike_from": "The number of the GPU architecture from which on its own sources behave alike.",
        "check_timeout": "Seconds for one small case.",
        "exec_properties": "What chooses the workers that check it.",
        "options": "A struct of the attributes that belong to source languages.",
        "generated": "From `generate_glue`.",
    },
)

KernelInfo = provider(
    doc = """Stands for an implementation of an op: a kernel or a tuning matrix.

A part is a struct with these fields, such as `build_variant` returns:
  backend: the backend's name.
  objects: sealed object Files.
  flavours: optional; `gpu` and `emulated` to the objects of each, in place of `objects`.
  routes: a JSON File, for kforge.contract.route, that says which object takes which calls.
  target: optional; the CPU or GPU that it was built for, for the manifest.
  matrix: optional; the label of the tuning matrix that chose it.
  verdict: the JSON File of its check.
  link: a CcInfo of what else the objects need.

A compile-only backend's part has just `backend`, its code `objects` and a skipped `verdict`.""",
    fields = {
        "label": "Of the target.",
        "op": "Its OpInfo.",
        "backend": "The name of its backend, in //rules/backends:table.bzl.",
        "parts": "For this machine, in the order that an entry point tries them.",
        "parts_for": "A function (ctx, folder, target) to the parts for another CPU or GPU; none if it is for the other device.",
    },
)
