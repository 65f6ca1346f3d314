"""Answers a query. It sees the targets as written, so every branch of a `select` counts."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import networkx

from kforge.engine.analysis import lookup
from kforge.engine.analysis.lookup import Generated, Node, Source
from kforge.engine.loading.attributes import labels_in
from kforge.engine.loading.labels import Label
from kforge.engine.loading.loader import Loader
from kforge.engine.loading.package import Target, plain
from kforge.engine.query.syntax import Call, Match
from kforge.errors import KforgeError, UsageError

Labels = dict[Label, None]  # a set that keeps its order, for somepath


class Query:
    def __init__(self, loader: Loader, folder: str, *, implicit_deps: bool) -> None:
        self._loader, self._folder, self._implicit_deps = loader, folder, implicit_deps
        self._graph: networkx.DiGraph[Label] = networkx.DiGraph()
        self._explored: set[Label] = set()

    def answer(self, expression: Call | str) -> list[Match]:
        labels = self._set(expression)
        is_path = isinstance(expression, Call) and expression.function == "somepath"
        return [self._describe(label) for label in (labels if is_path else sorted(labels))]

    def _set(self, expression: Call | str) -> Labels:
        if isinstance(expression, str):
            pattern = lookup.read_pattern(self._loader, expression, self._folder)
            return dict.fromkeys(node.label for node in lookup.match(self._loader, pattern))
        return dict.fromkeys(self._call(expression))

    def _call(self, call: Call) -> Iterable[Label]:
        match call:
            case ("union" | "set", parts):
                return [label for part in parts for label in self._set(part)]
            case ("intersect" | "except" as operator, (left, right)):
                other = self._set(right)
                return [n for n in self._set(left) if (n in other) == (operator == "intersect")]
            case ("deps", (roots, *depth)):
                return _within(self._closure(self._set(roots)), self._set(roots), depth)
            case ("rdeps", (universe, roots, *depth)):
                graph = self._closure(self._set(universe)).reverse(copy=False)
                return _within(graph, self._set(roots), depth)
            case ("allpaths", (starts, ends)):
                return self._call(Call("rdeps", (starts, ends)))
            case ("somepath", (starts, ends)):
                return self._some_path(self._set(starts), self._set(ends))
            case ("tests", (roots,)):
                tests = (lookup.tests_of(self._loader, label) for label in self._set(roots))
                return [test.label for group in tests for test in group]
            case ("kind", (str(regex), roots)):
                return [n for n in self._set(roots) if _matches(regex, _kind(self._find(n)))]
            case ("filter", (str(regex), roots)):
                return [label for label in self._set(roots) if _matches(regex, str(label))]
            case ("attr", (str(name), str(regex), roots)):
                texts = {label: _attribute(self._find(label), name) for label in self._set(roots)}
                return [
                    n for n, text in texts.items() if text is not None and _matches(regex, text)
                ]
        raise AssertionError(call)

    def _find(self, label: Label) -> Node:
        return lookup.find(self._loader, label)

    def _dependencies(self, label: Label) -> list[Label]:
        node = self._find(label)
        if not isinstance(node, Target):
            return [node.target.label] if isinstance(node, Generated) else []
        values = {**(node.rule.implicit if self._implicit_deps else {}), **node.values}
        labels = list(dict.fromkeys(labels_in(list(values.values()))))
        try:
            for each in labels:
                self._find(each)
        except KforgeError as error:
            error.where = error.where or node.where
            raise
        return labels

    def _closure(self, roots: Labels) -> networkx.DiGraph[Label]:
        pending = list(roots)
        while pending:
            label = pending.pop()
            if label not in self._explored:
                self._explored.add(label)
                dependencies = self._dependencies(label)
                self._graph.add_node(label)
                self._graph.add_edges_from((label, each) for each in dependencies)
                pending += dependencies
        return self._graph.subgraph(_within(self._graph, roots, []))

    def _some_path(self, starts: Labels, ends: Labels) -> list[Label]:
        graph = self._closure(starts)
        for end in ends:
            if end in graph:
                return list(networkx.multi_source_dijkstra(graph, starts, end)[1])
        return []

    def _describe(self, label: Label) -> Match:
        node, deps = self._find(label), [str(each) for each in self._dependencies(label)]
        if isinstance(node, Target):
            return Match(str(label), _kind(node), node.where, plain(node.values), deps)
        return Match(str(label), _kind(node), None, None, deps)


def _within(graph: networkx.DiGraph[Label], roots: Labels, depth: list[Any]) -> list[Label]:
    layers = list(networkx.bfs_layers(graph, [root for root in roots if root in graph]))
    return [label for layer in layers[: int(depth[0]) + 1 if depth else None] for label in layer]


def _kind(node: Node) -> str:
    if isinstance(node, Target):
        return f"{node.rule.name} rule"
    return "source file" if isinstance(node, Source) else "generated file"


def _attribute(node: Node, name: str) -> str | None:
    if not isinstance(node, Target) or name not in node.rule.attributes:
        return None
    value = plain(node.values.get(name, node.rule.attributes[name].default))
    return f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)


def _matches(regex: str, text: str) -> bool:
    try:
        return re.search(regex, text) is not None
    except re.error as error:
        raise UsageError(f"{regex!r} is not a regular expression: {error}") from None
