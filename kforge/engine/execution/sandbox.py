"""A private folder for each command, holding links to its inputs and nothing else.

The folder hides what was not declared, and keeps half-written outputs out of kforge-bin. Landlock
then closes the ways around it: absolute paths, and writes through the links.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256

from kforge.engine.state import tree
from kforge.engine.state.layout import SCRATCH, SPARE

SYSTEM_READABLE = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/proc", "/sys")
SYSTEM_WRITABLE = ("/dev", "/proc")


_FOLDERS, _LINKS = f"{SPARE}/folders", f"{SPARE}/links"
_MOST_SPARE_FOLDERS = 1000
_LONGEST_INLINE_LINK = 59  # bytes; ext4 gives a longer target a block of its own


class Sandboxes:
    """Makes each private folder by rearranging the last, which mostly needs the same links.

    A folder or a long link takes a disk block, and where the file system discards freed blocks at
    once, as on many cloud machines, removing one takes 4 ms. So emptied folders are moved aside for
    later, and a long link is a second name of one that stays.
    """

    def __init__(self) -> None:
        tree.make_folder(_FOLDERS)
        tree.make_folder(_LINKS)
        with os.scandir(_FOLDERS) as entries:
            folders = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
        self._spare = [path for path in folders if not os.listdir(path)]
        self._idle: list[str] = []
        self._numbers = itertools.count(time.time_ns())

    @contextlib.contextmanager
    def open(self, links: Mapping[str, str], outputs: Iterable[str]) -> Iterator[str]:
        folders = set()
        for path in (".tmp/", *links, *outputs):
            while (path := path.rpartition("/")[0]) and path not in folders:
                folders.add(path)
        try:
            root = self._idle.pop()
        except IndexError:
            self._make_folder(root := os.path.abspath(f"{SCRATCH}/{next(self._numbers):x}"))
        present = self._keep_only(root, folders, links)
        for path in sorted(folders - present):
            self._make_folder(f"{root}/{path}")
        for path in links.keys() - present:
            _make_link(f"{root}/{path}", links[path])
        yield root
        if os.path.isdir(root) and not os.path.islink(root):  # an unconfined command may swap it
            self._idle.append(root)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # the next build empties the scratch folder
            while self._idle:
                self._keep_only(root := self._idle.pop(), set(), {})
                self._put_aside(root)

    def _keep_only(self, root: str, folders: set[str], links: Mapping[str, str]) -> set[str]:
        """Remove all else, whatever the last command made of it. Returns what is left."""
        present = set()
        prefixes = [""]
        for prefix in prefixes:
            os.chmod(f"{root}/{prefix}", 0o755)
            with os.scandir(f"{root}/{prefix}") as entries:
                for entry in entries:
                    path = prefix + entry.name
                    if entry.is_dir(follow_symlinks=False):
                        prefixes.append(path + "/")
                    elif path in links and entry.is_symlink() and os.readlink(entry) == links[path]:
                        present.add(path)
                    else:
                        os.unlink(entry)
        for prefix in reversed(prefixes[1:]):
            if prefix[:-1] in folders:
                present.add(prefix[:-1])
            else:
                self._put_aside(f"{root}/{prefix}")
        return present

    def _make_folder(self, path: str) -> None:
        try:
            os.rename(self._spare.pop(), path)
        except IndexError:
            os.mkdir(path)

    def _put_aside(self, folder: str) -> None:
        if len(self._spare) >= _MOST_SPARE_FOLDERS:
            os.rmdir(folder)
            return
        os.rename(folder, spare := f"{_FOLDERS}/{next(self._numbers):x}")
        self._spare.append(spare)


def around(folders: Iterable[str], workspace: str) -> Iterator[str]:
    """What the folders hold but for the workspace, which may lie in one, as /usr/src/app does."""
    for folder in folders:
        if not f"{workspace}/".startswith(f"{folder}/"):
            yield folder
        elif folder != workspace:
            with os.scandir(folder) as entries:
                yield from around([e.path for e in entries if not e.is_symlink()], workspace)


def _make_link(path: str, target: str) -> None:
    if len(target) > _LONGEST_INLINE_LINK:
        kept = f"{_LINKS}/{sha256(os.fsencode(target)).hexdigest()[:32]}"
        with contextlib.suppress(OSError):  # not every file system has hard links
            if not os.path.islink(kept):
                os.symlink(target, kept)
            if os.readlink(kept) == target:
                os.link(kept, path, follow_symlinks=False)
                return
    os.symlink(target, path)


def take_output(made: str, destination: str, executable: bool) -> bool:
    """Move an output into place as a file of its own. Returns whether it is executable."""
    status = os.lstat(made)
    if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
        status = os.stat(made)
        shutil.copyfile(made, copy := f"{made}.kforge-copy")
        os.replace(copy, made)
    executable |= bool(status.st_mode & stat.S_IXUSR)
    os.chmod(made, 0o755 if executable else 0o644)
    if f"/{SCRATCH}/" in made:  # else it was made in place
        tree.make_room(destination)  # renaming over a file would make ext4 flush the new one
        shutil.move(made, destination)
    return executable
