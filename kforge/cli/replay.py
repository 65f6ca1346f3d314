"""Repeats the last command's answer if nothing that it looked at has changed.

This is the whole of a no-op build: one file read and a round of `stat` calls, with no heavy import.
"""

import errno
import os
import sys
from _blake2 import blake2b

from kforge.engine.state import store
from kforge.engine.state.layout import STATE, find_workspace
from kforge.engine.state.signature import ABSENT, signatures_at, variable

PATH = STATE + "/replay"

_BATCH = 256  # paths compared at once; the first batch that differs ends the attempt

Program = tuple[list[str], dict[str, str]]  # what `run` executes: argv, and added variables


def subject(argv: list[str], folder: str) -> bytes:
    """What the answer is an answer to. It is hashed because a flag may hold a secret."""
    if argv[:1] == ["run"] and "--" in argv:
        argv = argv[: argv.index("--")]
    return blake2b(ascii((argv, folder, sys.prefix, __file__, os.isatty(2))).encode()).digest()


def remember(
    about: bytes,
    seen: dict[str, int],
    variables: dict[str, str | None],
    answer: tuple[str, str, Program | None],
) -> None:
    paths = [path for path, found in seen.items() if found != ABSENT]
    signatures = tuple([found for found in seen.values() if found != ABSENT])
    absent = [path for path, found in seen.items() if found == ABSENT]
    batches = [  # one string loads faster than many
        ("\0".join(paths[start : start + _BATCH]), hash(signatures[start : start + _BATCH]))
        for start in range(0, len(paths), _BATCH)
    ]
    store.save(PATH, (about, variables, absent, batches, answer))


def replay(argv: list[str]) -> None:
    """Returns only if the command has to run."""
    try:
        folder = os.getcwd()
        workspace = find_workspace(folder)
        saved = workspace and store.load(f"{workspace}/{PATH}")
        if not workspace or not saved or saved[0] != subject(argv, folder):
            return
        _, variables, absent, batches, (out, err, program) = saved
        if any(variable(name) != value for name, value in variables.items()):
            return
        os.chdir(workspace)
        try:
            if any(map(os.path.exists, absent)):
                return
            for paths, signatures in batches:
                if hash(tuple(signatures_at(paths.split("\0")))) != signatures:
                    return
        finally:
            os.chdir(folder)
    except OSError:
        return
    for stream, text in ((sys.stderr, err), (sys.stdout, out)):
        stream.buffer.write(os.fsencode(text))
        stream.flush()
    if program:
        execute(program, argv[argv.index("--") + 1 :] if "--" in argv else [])
    os._exit(0)


def execute(program: Program, arguments: list[str]) -> None:
    import signal

    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    argv, variables = program
    try:
        os.execve(argv[0], argv + arguments, {**os.environ, **variables})
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a script without #!
            execute((["/bin/bash", *argv], variables), arguments)
        print(f"error: cannot run {argv[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(1)
