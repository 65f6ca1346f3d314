from __future__ import annotations

import argparse

from kforge.cli.flags import Parser, add_build_flags
from kforge.cli.session import Session
from kforge.engine.cache.disk import DiskCache
from kforge.engine.state import tree
from kforge.engine.state.layout import BIN, OUT

EXAMPLES = """
kforge clean
kforge clean --cache --disk_cache_size=2G
kforge clean --cache --disk_cache_size=0
"""


def add_flags(parser: Parser) -> None:
    parser.switch("--cache", help="also trim the disk cache to --disk_cache_size")
    parser.switch("--expunge", help=argparse.SUPPRESS)  # Bazel's; a clean here is always whole
    add_build_flags(parser)


def run(session: Session) -> int:
    for folder in (OUT, BIN):
        tree.remove(folder)
    if session.options.cache and session.disk_cache_folder:
        limit = session.options.disk_cache_size
        freed, kept = DiskCache(session.disk_cache_folder, session.console.warn).trim(limit, limit)
        session.result["disk_cache"] = {"freed_bytes": freed, "kept_bytes": kept}
        session.console.info(
            f"The disk cache holds {kept >> 20} MB of at most {limit >> 20}; freed {freed >> 20} MB"
        )
    return 0
