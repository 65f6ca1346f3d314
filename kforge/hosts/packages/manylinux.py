"""Whether a library keeps the promise of a wheel's platform tag (PEP 600)."""

from __future__ import annotations

import re
from pathlib import Path

from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection

from kforge.errors import KforgeError

_ARCHITECTURES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64"}
_GLIBC = re.compile(r"lib(c|m|dl|rt|pthread|util|resolv|mvec)\.so\.\d|ld-linux.*")


def require_platform(library: Path, platform: str) -> None:
    """A manylinux library may need glibc alone: the tag says nothing exact about any other."""
    architecture, needed, glibc = _inspect(library)
    plain = f"linux_{architecture}"
    if platform == plain:
        return
    promised = re.fullmatch(rf"manylinux_(\d+)_(\d+)_{architecture}", platform)
    fitting = f"manylinux_{glibc[0]}_{glibc[1]}_{architecture}"
    if foreign := [name for name in needed if not _GLIBC.fullmatch(name)]:
        raise KforgeError(
            f"{library.name} needs {', '.join(foreign)}, which the wheel does not carry",
            fix=f'link statically, or set platform = "{plain}" and let users supply that',
        )
    if not promised or glibc > (int(promised[1]), int(promised[2])):
        raise KforgeError(
            f"{library.name} does not run on {platform}",
            fix=f'set platform = "{fitting}" or "{plain}"',
        )


def _inspect(library: Path) -> tuple[str, list[str], tuple[int, int]]:
    """Its architecture, the libraries that it needs, and the oldest glibc that runs it."""
    needed, versions = [], [(2, 17)]
    with library.open("rb") as file:
        elf = ELFFile(file)
        for section in elf.iter_sections():
            if isinstance(section, DynamicSection):
                needed += [vars(tag)["needed"] for tag in section.iter_tags("DT_NEEDED")]
            elif isinstance(section, GNUVerNeedSection):
                names = " ".join(
                    each.name for _, of_one in section.iter_versions() for each in of_one
                )
                versions += [(int(a), int(b)) for a, b in re.findall(r"GLIBC_(\d+)\.(\d+)", names)]
        return _ARCHITECTURES.get(elf["e_machine"], "unknown"), needed, max(versions)
