from __future__ import annotations

from dataclasses import asdict

from kforge.cli.flags import Parser, add_build_flags, add_patterns
from kforge.cli.session import Session
from kforge.errors import UsageError

EXAMPLES = """
kforge fetch //...
kforge fetch //models:llama2_cpu && kforge run --offline //models:llama2_cpu
kforge fetch --add openai-community/gpt2 >> WORKSPACE
kforge fetch --add Xenova/all-MiniLM-L6-v2 onnx/model.onnx
"""

NEEDS_WORKSPACE = False  # for --add


def add_flags(parser: Parser) -> None:
    add_patterns(parser)
    parser.add_argument(
        "--add",
        metavar="REPO[@REVISION]",
        help="print the huggingface_model that pins it; the patterns are then of its files",
    )
    add_build_flags(parser)


def run(session: Session) -> int:
    patterns = [*session.options.patterns, *session.rest]
    if session.options.add is not None:
        return _add(session, patterns)
    with session.in_workspace():
        return _fetch(session, patterns or ["//..."])


def _add(session: Session, patterns: list[str]) -> int:
    from kforge.cli.pinning import pin

    if session.options.offline:
        raise UsageError("--add asks the Hub, and --offline is set", fix="add --nooffline")
    pinned = pin(session.options.add, patterns, session.console)
    session.result["added"] = asdict(pinned)
    if not session.wants_json:
        print(f"\n{pinned.declaration()}")  # the file that it is added to may lack its last newline
    return 0


def _fetch(session: Session, patterns: list[str]) -> int:
    """Fetches what building, testing and running the targets needs. Loading fetches archives."""
    files = session.analyse(session.request(patterns, "test"))
    paths = {path for members in files.graph.sets for path in members if isinstance(path, str)}
    names = sorted(filter(None, map(files.opaque_name, paths)))
    for name in names:
        files.externals.fetch(name)
    session.result["fetched"] = names
    session.console.info(f"Ready for --offline: {', '.join('@' + n for n in names) or 'all'}")
    return 1 if files.graph.errors else 0
