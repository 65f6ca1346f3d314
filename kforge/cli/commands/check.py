from __future__ import annotations

import os
import shutil
import sys
import textwrap
from collections import Counter
from typing import NoReturn

from kforge.cli.commands.test import COLORS, NO_TESTS, TESTS_FAILED
from kforge.cli.flags import Parser
from kforge.cli.session import Session
from kforge.errors import KforgeError, UsageError

EXAMPLES = """
kforge check libops.so --fail_on_skip
kforge check kforge-bin/matvec/libplain.so --op matvec --case "O=3 I=7 seed=5" --save case.npz
"""

NEEDS_WORKSPACE = False

_UNDER_GDB = "KFORGE_UNDER_GDB"


def add_flags(parser: Parser) -> None:
    parser.add_argument("library", metavar="LIBRARY", help="a .so that kforge built")
    parser.add_argument("--op", default="", help="check only this op")
    parser.add_argument("--case", default="", help="run one case, as a failure printed it")
    parser.add_argument(
        "--timeout", type=float, default=10, metavar="SECONDS", help="for one small case"
    )
    help_text = "with --case: write its inputs, and the expected and actual results, to this .npz"
    parser.add_argument("--save", default="", metavar="FILE", help=help_text)
    parser.switch("--gdb", help="with --case: run it under gdb, with no time limit")
    parser.switch("--fail_on_skip", help="count a skipped check as a failure")


def _set_up_numpy_as_in_a_build() -> None:
    """Other BLAS kernels or threads round otherwise, and a failure might then not repeat."""
    for name in [name for name in os.environ if name.startswith(("OPENBLAS_", "NPY_"))]:
        del os.environ[name]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"


def _become_gdb() -> NoReturn:
    """It follows this command, run again, into the child that calls the kernel."""
    if not shutil.which("gdb"):
        raise UsageError("--gdb needs gdb, which is not on PATH", fix="install it")
    settings = ["-ex=set follow-fork-mode child", "-ex=set breakpoint pending on"]
    command = [
        "gdb",
        "--quiet",
        "-iex=set auto-load off",
        *settings,
        "--args",
        sys.executable,
        *sys.orig_argv[1:],
    ]
    os.execvpe("gdb", command, os.environ | {_UNDER_GDB: "1"})


def run(session: Session) -> int:
    _set_up_numpy_as_in_a_build()
    from kforge.checking.recheck import recheck
    from kforge.runtime.building import in_workspace

    options, tests = session.options, session.result["tests"]
    if not 0 < options.timeout < 1e6:
        raise UsageError("--timeout must be between 0 and 1,000,000 seconds")
    if options.save and not (options.case and options.save.endswith(".npz")):
        raise UsageError(
            "--save takes a file that ends in .npz, and needs --case",
            fix="add it to the `repeat` line of a failure",
        )
    if options.save:
        open(options.save, "wb").close()  # so that a bad path is not blamed on the kernel
    if options.gdb and not options.case:
        raise UsageError("--gdb needs --case", fix="add it to the `repeat` line of a failure")
    if options.gdb and _UNDER_GDB not in os.environ:
        _become_gdb()
    library = options.library
    if library.startswith(("//", ":", "@")) and not library.endswith(".so"):
        raise UsageError(
            f"{library} is a label, but `kforge check` takes a library's file",
            fix=f"name the .so that `kforge build {library}` prints, or use `kforge test`",
        )
    if library.startswith("kforge-bin/"):
        library = str(in_workspace(library))

    timeout = None if options.gdb else options.timeout
    for result in recheck(library, options.op, options.case, timeout, options.save):
        route, fields = result.route, result.verdict.as_test()
        name = route.title + "".join(f" [{condition}]" for condition in route.when)
        if name in tests:
            name += f" #{len(tests) + 1}"
        del fields["version"]
        tests[name] = fields | {"op": result.op, "cached": False, "built": route.checked.to_json()}
        status, reason = fields["status"], fields.get("reason", "")
        notes = [fields["device"]] + [f"{fields['cases']} cases"] * (status == "passed")
        line = f"{name}  {session.console.paint(status.upper(), COLORS[status])}"
        line += f" ({', '.join(notes)})" + f": {reason}" * (status == "skipped")
        session.console.info(line + ("\n" + textwrap.indent(reason, "  ")) * (status == "failed"))

    counts = Counter(test["status"] for test in tests.values())
    session.console.info("Checks: " + ", ".join(f"{counts[word]} {word}" for word in COLORS))
    if not tests:
        session.fail(KforgeError("the library has no kernel", where=library))
        return NO_TESTS
    if options.fail_on_skip and counts["skipped"]:
        session.fail(KforgeError("a check was skipped, and --fail_on_skip is set"))
        return TESTS_FAILED
    if counts["failed"] or counts["passed"]:
        return TESTS_FAILED if counts["failed"] else 0
    session.fail(KforgeError("nothing was checked: every check was skipped"))
    return NO_TESTS
