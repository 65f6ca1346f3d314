"""`probe`: a JSON file of facts about this machine, for the actions that depend on them."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from glob import glob
from pathlib import Path
from typing import Any

from kforge.engine.repositories import store
from kforge.engine.repositories.declaration import Declaration
from kforge.engine.repositories.protocol import Fetched, Host

VERSION = 1
GPU_TIMEOUT_SECONDS = 60
GPU_VARIABLES = ("CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH")
Facts = dict[str, Any]

# The psABI's levels, each on top of the last, in the kernel's names for the features.
X86_LEVELS = {
    "x86-64-v2": "cx16 lahf_lm pni popcnt sse4_1 sse4_2 ssse3",
    "x86-64-v3": "abm avx avx2 bmi1 bmi2 f16c fma movbe xsave",
    "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
}


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def parse_cpu(cpuinfo: str, arch: str) -> Facts:
    first = cpuinfo.split("\n\n")[0]
    pairs = (line.partition(":") for line in first.splitlines())
    fields = {key.strip(): value.strip() for key, _, value in pairs}
    flags = set((fields.get("flags") or fields.get("Features", "")).split())
    level = {"x86_64": "x86-64", "aarch64": "armv8-a"}.get(arch, arch)
    for name, needed in X86_LEVELS.items():
        if not flags.issuperset(needed.split()):
            break
        level = name
    numbers = ("cpu family", "model", "stepping", "CPU part", "CPU variant")
    return {
        "arch": arch,
        "level": level,
        "vendor": fields.get("vendor_id") or fields.get("CPU implementer", ""),
        "model": fields.get("model name") or fields.get("CPU part", ""),
        "signature": "-".join(fields[key] for key in numbers if key in fields),
        "flags": sorted(flags),
    }


def cpu_facts(host: Host) -> Facts:
    return {**parse_cpu(_read("/proc/cpuinfo"), os.uname().machine), "core": _core()}


def _core() -> str:
    """The core as `-march` names it, such as "znver4"; nothing if it is unknown."""
    import archspec.cpu  # type: ignore[import-untyped]

    core = archspec.cpu.host()
    if core.vendor == "generic":
        return ""
    spellings = core.compilers.get("clang") or [{}]
    return str(spellings[-1].get("name", core.name)).replace("_", "-")


def machine_facts(host: Host) -> Facts:
    caches = {
        f"L{_read(folder + '/level')} {_read(folder + '/type')}": _read(folder + "/size")
        for folder in sorted(glob("/sys/devices/system/cpu/cpu0/cache/index*"))
    }
    sizes = [int(size[:-1]) << 10 for size in caches.values() if size.endswith("K")]
    return {
        **cpu_facts(host),
        "cores": os.cpu_count(),
        "caches": caches,
        "last_level_cache_bytes": max(sizes, default=0),
    }


def gpu_facts(host: Host) -> Facts:
    """Asks the driver in a child, as a broken one can hang or crash the process that loads it."""
    import subprocess

    from kforge.engine.repositories.python import interpreter

    env = {name: value for name in GPU_VARIABLES if (value := host.getenv(name)) is not None}
    for path in ("/dev/nvidiactl", "/dev/dxg", "/etc/ld.so.cache"):
        host.watch(path)
    command = [interpreter(), "-I", "-S", str(Path(__file__).with_name("gpu_query.py"))]
    try:
        child = subprocess.run(command, capture_output=True, timeout=GPU_TIMEOUT_SECONDS)
        facts = dict(json.loads(child.stdout))
    except (subprocess.TimeoutExpired, ValueError):
        host.events.warn(
            "the NVIDIA driver did not answer, so this machine counts as having no GPU"
        )
        facts = {"devices": [], "driver": ""}
    # Actions have a fixed environment, and must see the devices that this one sees.
    return facts | {"env": env if facts["devices"] else {}}


PROBES: Mapping[str, Callable[[Host], Facts]] = {
    "cpu": cpu_facts,
    "gpu": gpu_facts,
    "machine": machine_facts,
}


class Probe:
    def __init__(self, declaration: Declaration) -> None:
        declaration.allow_only("facts")
        self._facts = declaration.string("facts")
        if self._facts not in PROBES:
            fix = f"use one of: {', '.join(PROBES)}"
            raise declaration.error(f'there are no facts called "{self._facts}"', fix)
        self._text = ""

    def _measure(self, host: Host) -> str:
        if not self._text:
            facts = {"version": VERSION, **PROBES[self._facts](host)}
            self._text = json.dumps(facts, sort_keys=True) + "\n"
        return self._text

    def identity(self, host: Host) -> str:
        return store.fingerprint(self._measure(host))

    def fetch(self, host: Host) -> Fetched:
        def fill(draft: str) -> None:
            Path(draft).write_text(self._measure(host))

        path = store.place(host, "probes", self._facts, self.identity(host))
        return Fetched(store.ensure(host, path, fill))
