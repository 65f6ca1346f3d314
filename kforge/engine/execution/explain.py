"""Says what a build would run and why, from the same records that decide it. It runs nothing."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kforge.engine.analysis.graph import Recipe
from kforge.engine.cache.disk import DiskCache
from kforge.engine.cache.protocol import ActionResult
from kforge.engine.execution.files import Files, MissingSourceError
from kforge.engine.execution.freshness import WAITING, Freshness
from kforge.engine.execution.keys import Keys
from kforge.engine.execution.ledger import Ledger
from kforge.engine.execution.reads import CLUSTER
from kforge.engine.state.observer import file_content

RUN, RESTORE, MAYBE = "run", "restore", "maybe"

_MOST_NAMED = 5


class Explanation(NamedTuple):
    label: str
    action: str
    would: str  # MAYBE: it runs only if what it waits for comes out different
    reasons: list[str]
    key: str | None


class Explainer:
    def __init__(self, files: Files, ledger: Ledger, disk: DiskCache) -> None:
        self._files, self._ledger, self._disk = files, ledger, disk
        self._read_trace = ledger.reader()

    def explain(self) -> Iterator[Explanation]:
        """One for each action that is not up to date."""
        files, graph = self._files, self._files.graph
        freshness, keys = Freshness(files, self._ledger), Keys(files)
        for action in range(len(graph.recipes)):
            caption = graph.caption(action)
            try:
                trace = freshness.trace(action)
            except MissingSourceError as error:
                raise caption.error(*files.missing(error.path)) from None
            if trace != WAITING and freshness.settle_if_fresh(action, trace, allow_remote=True):
                continue
            recipe = graph.recipe(action)
            inputs = {path: files.content(path) for path in files.inputs(action)}
            reasons = list(self._reasons(recipe, inputs))
            key = None if trace == WAITING else keys.key(action, recipe).digest
            result = key and "no-cache" not in recipe.tags and self._disk.lookup(key)
            if result and self._can_restore(result):
                files.contents.update((k, file_content(*v)) for k, v in result.outputs.items())
                would = RESTORE
            else:
                would = RUN if reasons or key else MAYBE
            waits = [f"waits for {path}" for path, content in inputs.items() if content is None]
            reasons = _few(reasons or waits) or ["its last result was not kept"]
            yield Explanation(caption.label, caption.message, would, reasons, key)

    def _can_restore(self, result: ActionResult) -> bool:
        is_there = all(self._disk.has_blob(blob.digest) for blob in result.outputs.values())
        return is_there and not self._files.surroundings.changed(result.reads)

    def _reasons(self, recipe: Recipe, inputs: Mapping[str, str | None]) -> Iterator[str]:
        record = self._ledger.records.get(recipe.outputs[0])
        if record is None:
            yield "it has no earlier result"
            return
        packed, trace, contents, was_remote, reads = record
        before, earlier = Recipe.unpack(packed), self._read_trace(trace)
        yield from _recipe_changes(before, recipe)
        for path in {**earlier, **inputs}:
            name = self._files.opaque_name(path)
            what = f"tool @{name}" if name else f"input {path}"
            if path not in earlier or path not in inputs:
                yield f"{what} was {'added' if path in inputs else 'removed'}"
            elif inputs[path] not in (None, earlier[path]):
                yield f"{what} changed"
        for path in self._files.surroundings.changed(reads):
            yield "the workers changed" if path == CLUSTER else f"{path}, which it read, changed"
        for path, content in zip(before.outputs, contents, strict=True):
            found = self._files.observer.content(path)
            if found != content and path in recipe.outputs and (found or not was_remote):
                yield f"output {path} {'was changed' if found else 'is missing'}"


def _recipe_changes(before: Recipe, now: Recipe) -> Iterator[str]:
    if before.argv != now.argv:
        old, new = set(before.argv), set(now.argv)
        added = [word for word in now.argv if word not in old]
        removed = [word for word in before.argv if word not in new]
        lists = {"added": added, "removed": removed}
        changes = [f"{verb} {shlex.join(words):.200}" for verb, words in lists.items() if words]
        yield f"the command changed: {'; '.join(changes) or 'its words moved'}"
    for name in sorted({*before.env, *now.env}):
        if before.env.get(name) != now.env.get(name):
            yield f"the variable {name} changed"
    for field in Recipe._fields:
        if field not in ("argv", "env") and getattr(before, field) != getattr(now, field):
            yield f"its {field} changed"


def _few(reasons: list[str]) -> list[str]:
    more = len(reasons) - _MOST_NAMED
    return [*reasons[:_MOST_NAMED], f"and {more} more"] if more > 1 else reasons
