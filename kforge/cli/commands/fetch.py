from __future__ import annotations

from kforge.cli.flags import Parser, add_build_flags, add_patterns
from kforge.cli.session import Session

EXAMPLES = """
kforge fetch //...
kforge fetch //models:llama2_cpu && kforge run --offline //models:llama2_cpu
"""


def add_flags(parser: Parser) -> None:
    add_patterns(parser)
    add_build_flags(parser)


def run(session: Session) -> int:
    """Fetches what building, testing and running the targets needs. Loading fetches archives."""
    patterns = [*session.options.patterns, *session.rest] or ["//..."]
    files = session.analyse(session.request(patterns, "test"))
    paths = {path for members in files.graph.sets for path in members if isinstance(path, str)}
    names = sorted(filter(None, map(files.opaque_name, paths)))
    for name in names:
        files.externals.fetch(name)
    session.result["fetched"] = names
    session.console.info(f"Ready for --offline: {', '.join('@' + n for n in names) or 'all'}")
    return 1 if files.graph.errors else 0
