"""Decides which commands are watched, because they may read more than they declare."""

from __future__ import annotations

import re
from collections.abc import Mapping

from kforge.engine.analysis.graph import ALWAYS, IF_LISTED, NEVER, Recipe, Request
from kforge.engine.loading.attributes import Rule
from kforge.engine.loading.loader import Loader
from kforge.engine.loading.sets import Member

_WATCHED_TAGS = frozenset({"watched", "no-sandbox", "local"})
# In a later word of a command. Only /usr tells -long/usr/x from a relative path after -long.
_ABSOLUTE_PATH = re.compile(r"\s'?(?:-\w|-\w+(?=/usr/)|\S*[=,])?/(?!dev/|proc/)\w")


class Watching:
    def __init__(self, loader: Loader, request: Request) -> None:
        self._request, self._sets = request, loader.sets.members
        declared = loader.externals.declared.items()
        # The system's toolchains, and those of the first `_sets_known` sets that hold one.
        self._installed: set[Member] = {
            f"external/{name}" for name, external in declared if external.kind == "system_toolchain"
        }
        self._sets_known = 0

    def decide(self, rule: Rule, recipe: Recipe, inputs: int, written: Mapping[str, str]) -> str:
        """`written` has the text of each file that the target writes, such as a param file."""
        if self._request.trust_declared_inputs or "no-watch" in recipe.tags:
            return NEVER
        if self._request.opened or not _WATCHED_TAGS.isdisjoint(recipe.tags):
            return ALWAYS
        is_toolchain = recipe.argv[0].startswith("external/")
        if is_toolchain and _names_absolute_path(recipe, written):
            return ALWAYS
        is_kforges = rule.built_in and rule.name != "genrule" and not recipe.test_log
        if recipe.depfile:
            return IF_LISTED if is_kforges or is_toolchain else ALWAYS
        return NEVER if is_kforges and not self._has_installed(inputs) else ALWAYS

    def _has_installed(self, inputs: int) -> bool:
        for number in range(self._sets_known, inputs + 1):
            if not self._installed.isdisjoint(self._sets[number]):
                self._installed.add(number)
            self._sets_known = number + 1
        return inputs in self._installed


def _names_absolute_path(recipe: Recipe, written: Mapping[str, str]) -> bool:
    text = " ".join(recipe.argv)
    if " @" in text:
        text = " ".join(written.get(word[1:], word) for word in recipe.argv)
    return bool(_ABSOLUTE_PATH.search(text))
