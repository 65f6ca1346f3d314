"""One module for each command, imported only when it runs. Each has:

- `EXAMPLES`, shown by --help;
- `add_flags(parser)`;
- `run(session)`, which returns the exit code;
- optionally `NEEDS_WORKSPACE = False`.
"""

import importlib
from keyword import iskeyword
from types import ModuleType

from kforge.cli.flags import Parser, add_common_flags

COMMANDS = {
    "build": "build targets; outputs appear under kforge-bin/",
    "test": "build and run tests",
    "run": "build one target and execute it",
    "tune": "measure tuning matrices and print the ranking; --pin records the winners",
    "check": "rerun the oracle checks on a built library, without a workspace",
    "bundle": "pack checks, timings and model benchmarks for a machine that has the device",
    "import": "take the results of a bundle as verdicts and timings",
    "query": "ask about the graph of targets",
    "explain": "say what a build would run, and why",
    "fetch": "download what targets need for use offline, or pin a model",
    "clean": "remove outputs, or trim the disk cache",
    "init": "start a workspace with one checked kernel",
    "doctor": "say what was found on this machine, and what is missing",
    "compile_commands": "write compile_commands.json for clangd",
    "completion": "print a completion script for your shell",
}


def parser_for(command: str) -> tuple[ModuleType, Parser]:
    module = importlib.import_module(f"kforge.cli.commands.{command}" + "_" * iskeyword(command))
    parser = Parser(f"kforge {command}", COMMANDS[command], module.EXAMPLES)
    module.add_flags(parser)
    add_common_flags(parser)
    return module, parser
