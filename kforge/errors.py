"""The errors that users see: where, what, and the fix."""

from __future__ import annotations

import errno
import sys
from collections.abc import Callable, Iterable


class KforgeError(Exception):
    """A problem in the user's input or on their machine, shown without a traceback."""

    exit_code = 1

    def __init__(self, what: str, *, where: str = "", fix: str = "", label: str = "") -> None:
        super().__init__(what)
        self.what = what
        self.where = where
        self.fix = fix
        self.label = label

    def __str__(self) -> str:
        text = f"{self.where}: {self.what}" if self.where else self.what
        return f"{text}\n  fix: {self.fix}" if self.fix else text

    def fields(self) -> tuple[str, str, str, str]:
        return self.what, self.where, self.fix, self.label

    @classmethod
    def from_fields(cls, fields: Iterable[str]) -> KforgeError:
        what, where, fix, label = fields
        return cls(what, where=where, fix=fix, label=label)


class UsageError(KforgeError):
    """A mistake on the command line."""

    exit_code = 2


def from_os_error(error: OSError) -> KforgeError:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    fix = "free some space (kforge clean --cache trims the cache), and try again" if full else ""
    where = error.filename if isinstance(error.filename, str) else ""
    return KforgeError(error.strerror or str(error), where=where, fix=fix)


def run_tool(main: Callable[..., None]) -> None:
    """Calls an action's `main` with the command line's arguments, and exits if it fails."""
    try:
        main(*sys.argv[1:])
    except KforgeError as error:
        sys.exit(str(error))


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A `fix` that names the closest choice, or nothing if none is close."""
    import difflib

    close = difflib.get_close_matches(word, sorted(choices), n=1)
    return f'did you mean "{close[0]}"?' if close else ""
