"""A request's latest graph in the disk cache, which outlives kforge-out.

It is used only if analysis would get the same answer to every question that it asked, so it rests
on contents and on no timestamp. A graph holds absolute paths, so each checkout has its own.
"""

from __future__ import annotations

import marshal
import os
import re
import sys
from collections.abc import Mapping

from kforge.engine.analysis.graph import Graph, Request
from kforge.engine.cache.digest import digest_of
from kforge.engine.cache.disk import DiskCache
from kforge.engine.loading.externals import Answers, Externals
from kforge.engine.repositories.declaration import Declaration
from kforge.engine.repositories.protocol import Site
from kforge.engine.state.observer import Observed
from kforge.errors import KforgeError

_URL_WITH_SECRET = re.compile(r"://(?:[^/\s]*@|\S*\?)")  # a password, or a query that may be signed


class StoredGraph:
    def __init__(
        self, disk: DiskCache, site: Site, subject: str, engine: Mapping[str, str]
    ) -> None:
        self._disk, self._site = disk, site
        self._key = digest_of(os.fsencode(repr((subject, sys.version, sorted(engine.items())))))

    def load(self) -> tuple[Graph, bytes, Observed] | None:
        """The graph if it still holds, the same packed, and all that it now rests on."""
        entry = self._disk.lookup_graph(self._key)
        if entry is None:
            return None
        facts, answers, packed = marshal.loads(entry)
        del entry  # it is large
        observed = Observed(*facts)
        try:
            # Files first: a repository that WORKSPACE no longer declares must not be fetched.
            if not self._site.observer.confirms(observed):
                return None
            graph = Graph.unpack(packed)
            declared = {name: Declaration(*fields) for name, fields in graph.externals.items()}
            externals = Externals(self._site, declared)
            if not externals.confirms(answers):
                return None
        except (KforgeError, OSError):  # analysis will meet the same trouble, and say where
            return None
        observed.include(externals.observed)
        return graph, packed, observed

    def save(self, read: Observed, answers: Answers, packed: bytes) -> None:
        self._disk.store_graph(self._key, marshal.dumps((tuple(read), answers, packed)))


def may_hold_secrets(request: Request, graph: Graph, read: Observed) -> bool:
    """Such a graph is not stored, as caches travel."""
    from_environment = request.action_env or request.test_env or any(read.variables.values())
    return bool(from_environment or _URL_WITH_SECRET.search(repr(graph.externals)))
