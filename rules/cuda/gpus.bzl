"""GPU architectures, and which GPUs count. `kforge doctor` evaluates this file, so it loads nothing."""

DEFAULT_ARCHS = ["sm_80", "sm_89", "sm_90"]

_LEAST_DRIVER = 13  # the CUDA version that the locked runtime needs

def is_arch(name):
    return name.startswith("sm_") and name.removeprefix("sm_").rstrip("af").isdigit()

def arch_number(arch):
    """90 for "sm_90a"."""
    if not is_arch(arch):
        fail('archs: %r is no GPU architecture\n  fix: write it like "sm_90"' % arch)
    return int(arch.removeprefix("sm_").rstrip("af"))

def oldest_first(archs):
    return sorted({arch: None for arch in archs}, key = lambda arch: (arch_number(arch), arch))

def obstacle(found, archs = None, locked = True):
    """Why the first GPU that the probe `found` can run none of `archs`, and the fix; or None."""
    arch = found["devices"][0]["arch"]
    if locked and int(found["driver"].partition(".")[0]) < _LEAST_DRIVER:
        return "the driver is too old", "install a driver for CUDA %d, or build with --toolchain=system" % _LEAST_DRIVER
    if arch_number(arch) < min([arch_number(each) for each in archs or DEFAULT_ARCHS]):
        return "older than the default archs", 'add "%s" to a kernel\'s archs to check it on this GPU' % arch
    return None
