from __future__ import annotations

import json
import os

from kforge.cli.flags import Parser, add_build_flags, add_patterns
from kforge.cli.session import Session
from kforge.engine.state import store
from kforge.engine.state.layout import SHARED_ROOT

EXAMPLES = """
kforge compile_commands
kforge compile_commands -c dbg //kernels/...
"""

_PATH = "compile_commands.json"


def add_flags(parser: Parser) -> None:
    add_patterns(parser)
    add_build_flags(parser)


def run(session: Session) -> int:
    """Builds what it can first, for the generated headers; code that does not compile is listed."""
    patterns = [*session.options.patterns, *session.rest] or ["//..."]
    outcome = session.build(session.request(patterns)._replace(keep_going=True))
    files, graph = outcome.files, outcome.files.graph
    root = os.path.abspath(SHARED_ROOT)
    entries = []
    for action in range(len(graph.recipes)):
        if source := graph.caption(action).source:
            files.fetch(files.inputs(action))
            # An editor knows a file by its real path, and the program by an absolute one.
            real = os.path.realpath(files.locate(source))
            program, *words = graph.recipe(action).argv
            program = os.path.join(root, program) if "/" in program else program
            arguments = [program, *(real if word == source else word for word in words)]
            entries.append({"directory": root, "file": real, "arguments": arguments})
    store.replace_file(_PATH, json.dumps(entries, indent=1).encode() + b"\n")
    session.console.info(f"Wrote {_PATH}, with {len(entries)} commands")
    return 0 if outcome.ok else 1
