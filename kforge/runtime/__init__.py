"""Calls built libraries from Python. Importing this package loads nothing else."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from os import PathLike

    from .library import Library

__all__ = ["load"]


def load(target: str | PathLike[str], *, threads: int = 0, flags: Sequence[str] = ()) -> Library:
    """A library's ops, as attributes: `kforge.load("//rmsnorm:cpu").rmsnorm(x, weight)`.

    Args:
      target: the path of a `.so`, or a label, which is built first in the current workspace.
      threads: for CPU kernels; 0 leaves the choice to OpenMP.
      flags: for `kforge build`.
    """
    from .building import build, is_label
    from .library import Library

    if isinstance(target, str) and is_label(target):
        target = build(target, flags)
    return Library(target, threads=threads)
