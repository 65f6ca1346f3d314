"""Changes to folders that kforge owns, which succeed whatever was left in the way.

None follows a link inside an output folder, since it could lead to files that are not kforge's.
"""

import os
import stat

from kforge.engine.state.layout import BIN, OUT

_OWNED = (f"{BIN}/", f"{OUT}/")


def cut_links(path: str) -> None:
    """Remove a link that stands for a folder of a path in the workspace's output folders.

    Those two may be links themselves, to another disk.
    """
    if not path.startswith(_OWNED):
        return
    end = path.index("/")
    while (end := path.find("/", end + 1)) > 0:
        if os.path.islink(path[:end]):
            os.unlink(path[:end])


def remove(path: str) -> None:
    """Remove a file, link or folder, if it is there, even one that an action made read-only."""
    cut_links(path)
    try:
        os.unlink(path)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except IsADirectoryError:
        folders = [path]
        for folder in folders:
            try:
                folders += _empty(folder)
            except PermissionError:
                os.chmod(folder, stat.S_IRWXU)
                folders += _empty(folder)
        for folder in reversed(folders):
            os.rmdir(folder)


def _empty(folder: str) -> list[str]:
    """Remove a folder's files, and return its folders."""
    with os.scandir(folder) as entries:
        inner = []
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                inner.append(entry.path)
            else:
                os.unlink(entry.path)
    return inner


def make_folder(path: str) -> None:
    cut_links(path + "/")
    _make_folder(path)


def _make_folder(path: str) -> None:
    if path and not os.path.isdir(path):
        _make_folder(os.path.dirname(path))
        try:
            os.mkdir(path)
        except FileExistsError:
            if not os.path.isdir(path):
                os.unlink(path)
                os.mkdir(path)


def make_room(path: str) -> None:
    """Leave nothing at the path, inside a folder that exists."""
    remove(path)
    _make_folder(os.path.dirname(path))


def link(path: str, target: str) -> None:
    if not os.path.islink(path) or os.readlink(path) != target:
        make_room(path)
        os.symlink(target, path)
