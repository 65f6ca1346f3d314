"""Whether CUDA sources may behave otherwise on each architecture, which then needs its own check."""

load("//rules/cc:info.bzl", "CcInfo")

# The last asks for more shared memory than some GPUs have.
_SIGNS = ["__CUDA_ARCH", "NV_IF_", "NV_DISPATCH_TARGET", "ComputeCapability", ".major", "MaxDynamicSharedMemorySize"]
_TEXT = ["c", "cc", "cpp", "cxx", "cu", "cuh", "h", "hh", "hpp", "hxx", "inc", "inl"]

def tells_archs_apart(ctx, files, info = None):
    """What cannot be read yet is taken to. CUDA's own headers and kforge's do not count."""
    toolkit = {file.path: None for file in ctx.attr._cuda_runtime[CcInfo].headers.to_list()}
    for file in files + (info.headers.to_list() if info else []):
        if file.path in toolkit or "rules/kernel/include/" in file.path:
            continue
        is_repository = not file.extension and file.dirname == "external"
        if is_repository or (file.extension in _TEXT and not file.is_source):
            return True
        text = (ctx.read(file) or "") if file.extension in _TEXT else ""
        if any([sign in text for sign in _SIGNS]):
            return True
    return False
