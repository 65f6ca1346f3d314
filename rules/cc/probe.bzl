"""clang's flags for code that is linked with //kforge/checking/instrument."""

# For `:trace`: which blocks ran, and what they compared. Code belongs to the block that starts last
# before it, so none of it may be moved away or shared.
TRACE_FLAGS = [
    "-gline-tables-only",
    "-fsanitize-coverage=inline-bool-flag,pc-table,trace-cmp,no-prune",
    "-mllvm",
    "-disable-block-placement",
    "-mllvm",
    "-disable-branch-fold",
]

_ARITHMETIC = "signed-integer-overflow,integer-divide-by-zero"

# AddressSanitizer's pass makes a call for every access, of any width, and for every red zone.
# ThreadSanitizer's is there only to tell atomic operations apart. The driver would refuse the pair.
_PASSES = [
    "asan-instrumentation-with-call-threshold=0",
    "asan-max-inline-poisoning-size=0",
    "asan-mapping-offset=0",
    "asan-kernel-mem-intrinsic-prefix",
    "asan-instrument-atomics=0",
    "asan-opt-globals=0",
    "asan-use-stack-safety=0",
    "force-attribute=sanitize_address",  # LLVM IR as a source has no such attribute
    "tsan-instrument-memory-accesses=0",
    "tsan-instrument-memintrinsics=0",
    "tsan-instrument-func-entry-exit=0",
]

# For `:runtime`. Unrolling would only multiply the calls, and the time to compile them.
PROBE_FLAGS = TRACE_FLAGS + [
    "-O1",
    "-w",
    "-fno-unroll-loops",
    "-fsanitize=kernel-address," + _ARITHMETIC,
    "-fno-sanitize-recover=" + _ARITHMETIC,
    "-fno-sanitize-address-use-after-scope",
    "-Xclang",
    "-fsanitize=thread",
] + [word for option in _PASSES for word in ["-mllvm", "-" + option]]
