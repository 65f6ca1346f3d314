"""What a label or pattern refers to, and who may depend on it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kforge.engine.loading.labels import Label, PackageName, Pattern, parse_pattern
from kforge.engine.loading.loader import Loader
from kforge.engine.loading.package import PUBLIC, Package, Target
from kforge.engine.state.observer import FOLDER, NOTHING
from kforge.errors import KforgeError, UsageError, did_you_mean


class Source(NamedTuple):
    label: Label
    path: str
    visibility: Sequence[Label]


class Generated(NamedTuple):
    label: Label
    target: Target


Node = Target | Source | Generated


def find(loader: Loader, label: Label, user: PackageName | None = None) -> Node:
    """What a label names. Any name is a source file to the package `user`, if it is its own."""
    repository = label.package.repository
    if repository and loader.is_opaque(repository):
        if label != Label(PackageName(repository, ""), repository):
            raise KforgeError(f"there is no target {label}", fix=f'write "@{repository}"')
        return Source(label, label.package.folder, [PUBLIC])
    package = loader.package(label.package)
    if target := package.targets.get(label.name):
        return target
    if target := package.generated.get(label.name):
        return Generated(label, target)
    if label.package != user and label.name not in package.sources:
        raise no_such_target(loader, package, label)
    _check_source(loader, package, label)
    return Source(label, label.path, package.exported.get(label.name, package.default_visibility))


def promises(loader: Loader, label: Label, provider: str) -> bool:
    """Whether its rule's `provides` has a provider of this name. That needs no analysis."""
    node = find(loader, label)
    promised = node.rule.provides if isinstance(node, Target) else ()
    return any(loader.host.definitions[number] == provider for number in promised)


def no_such_target(loader: Loader, package: Package, label: Label) -> KforgeError:
    names = {*package.targets, *package.generated, *package.sources} - {label.name}
    if os.path.isfile(loader.path(label)):
        fix = f'add exports_files(["{label.name}"]) to the BUILD file of {package.name}'
    else:
        fix = did_you_mean(label.name, names).replace('"', f'"{package.name}:', 1)
    return KforgeError(
        f"there is no target {label}", fix=fix or f"run kforge query {package.name}:all"
    )


def _check_source(loader: Loader, package: Package, label: Label) -> None:
    folder, _, base = label.name.rpartition("/")
    if "." not in base:  # more likely a mistyped target than a file
        kind = loader.reader.kind(loader.path(label))
        if kind == NOTHING:
            raise no_such_target(loader, package, label)
        if kind == FOLDER:
            raise KforgeError(f"{label} is a folder", fix=f'write glob(["{label.name}/**"])')
    while folder:
        inner = PackageName(package.name.repository, f"{package.name.path}/{folder}".lstrip("/"))
        if loader.build_file(inner):
            right = Label(inner, label.name.removeprefix(folder + "/"))
            raise KforgeError(f"{label} reaches into the package {inner}", fix=f'write "{right}"')
        folder = folder.rpartition("/")[0]


def is_visible(loader: Loader, node: Node, user: PackageName) -> bool:
    visibility = node.target.visibility if isinstance(node, Generated) else node.visibility
    return node.label.package == user or any(_admits(loader, v, user, set()) for v in visibility)


def _admits(loader: Loader, grant: Label, user: PackageName, seen: set[Label]) -> bool:
    if grant.package == PUBLIC.package or grant in seen:
        return grant == PUBLIC
    if grant.name == "__pkg__":
        return grant.package == user
    if grant.name == "__subpackages__":
        return grant.package.holds(user)
    group = find(loader, grant)
    if not isinstance(group, Target) or group.rule.name != "package_group":
        fix = (
            'use "//visibility:public", "//pkg:__pkg__", "//pkg:__subpackages__" or a package_group'
        )
        raise KforgeError(f"{grant} cannot stand in a visibility list", fix=fix)
    specs = group.values.get("packages", [])
    matching = [spec for spec in specs if _covers(spec.lstrip("-"), grant.package, user)]
    if matching and not any(spec.startswith("-") for spec in matching):
        return True
    seen.add(grant)
    return any(_admits(loader, other, user, seen) for other in group.values.get("includes", []))


def _covers(spec: str, base: PackageName, user: PackageName) -> bool:
    name = PackageName(base.repository, spec.removesuffix("...").strip("/"))
    return spec == "public" or (name.holds(user) if spec.endswith("...") else name == user)


def expand_patterns(
    loader: Loader, texts: Iterable[str], folder: str, errors: list[KforgeError] | None = None
) -> Iterator[tuple[Label, bool]]:
    """The labels that a command line means, and whether it gives each by name.

    The packages below `...` are loaded only as it reaches them, so work on the first can start.
    """
    patterns = [read_pattern(loader, text, folder) for text in texts]
    removed: dict[Label, int] = {}  # by which pattern, at the latest
    named: set[Label] = set()
    added: dict[int, Iterable[tuple[Label, bool]]] = {}
    for index, pattern in enumerate(patterns):
        labels = _labels(loader, pattern, match(loader, pattern, errors))
        if pattern.negative:
            for label, _ in labels:
                removed[label] = index
                named.discard(label)
        elif pattern.recursive:
            added[index] = labels
        else:
            added[index] = list(labels)
            named.update(label for label, by_name in added[index] if by_name)
    given: set[Label] = set()
    for index, each in added.items():
        for label, _ in each:
            if label not in given and removed.get(label, -1) < index:
                given.add(label)
                yield label, label in named


def _labels(
    loader: Loader, pattern: Pattern, nodes: Iterable[Node]
) -> Iterator[tuple[Label, bool]]:
    """Wildcards add no target tagged `manual`, and a test_suite stands for its tests."""
    for node in nodes:
        by_name = node.label.name == pattern.name and not pattern.recursive
        manual = isinstance(node, Target) and "manual" in node.tags
        is_suite = isinstance(node, Target) and node.rule.name == "test_suite"
        for each in tests_of(loader, node.label) if is_suite else [node]:
            if pattern.negative or by_name or not manual:
                yield each.label, by_name and not is_suite


def read_pattern(loader: Loader, text: str, folder: str) -> Pattern:
    try:
        pattern = parse_pattern(text, folder)
    except KforgeError as error:
        raise UsageError(error.what, fix=error.fix) from None
    name = loader.canonical(pattern.package)
    if ":" not in text and not pattern.recursive and not text.lstrip("-").startswith(("/", "@")):
        # A bare path names a package's main target, or else something in the package above.
        path = name.path
        while name.path and not loader.build_file(name):
            name = PackageName("", name.path.rpartition("/")[0])
        pattern = pattern._replace(name=path.removeprefix(name.path).lstrip("/") or pattern.name)
    return pattern._replace(package=name)


def match(
    loader: Loader, pattern: Pattern, errors: list[KforgeError] | None = None
) -> Iterator[Node]:
    """What a pattern names. With a list for `errors`, a broken package is noted and passed over."""
    names = loader.packages_below(pattern.package) if pattern.recursive else [pattern.package]
    if not names:
        what = f"there is no package in or below {pattern.package}"
        raise KforgeError(what, fix="add a BUILD file, or check the spelling")

    def nodes_in(name: PackageName) -> list[Node]:
        try:
            return _match_in(loader, name, pattern)
        except KforgeError as error:
            if errors is None:
                raise
            errors.append(error)
            return []

    return (node for name in names for node in nodes_in(name))


def _match_in(loader: Loader, name: PackageName, pattern: Pattern) -> list[Node]:
    if pattern.name not in ("all", "*", "all-targets"):
        return [find(loader, Label(name, pattern.name))]
    package = loader.package(name)
    if pattern.name in package.targets and not pattern.recursive:
        return [package.targets[pattern.name]]
    files = [] if pattern.name == "all" else sorted({*package.generated, *package.sources})
    return [*package.targets.values(), *(find(loader, Label(name, file)) for file in files)]


def tests_of(loader: Loader, label: Label, chain: Sequence[Label] = ()) -> list[Target]:
    """The tests that a label stands for: itself, or those of a test_suite."""
    target = find(loader, label)
    if not isinstance(target, Target):
        return []
    if label in chain:
        raise target.error("is in a cycle: " + " -> ".join(map(str, [*chain, label])))
    if target.rule.name != "test_suite":
        return [target] if target.rule.test else []
    members = target.values.get("tests")
    if not members:
        local = loader.package(label.package).targets.values()
        members = [test.label for test in local if test.rule.test and "manual" not in test.tags]
    for member in members:
        node = find(loader, member)
        if not isinstance(node, Target) or not (node.rule.test or node.rule.name == "test_suite"):
            raise target.error(f"lists {member}, which is neither a test nor a test_suite")
    tests = [test for member in members for test in tests_of(loader, member, [*chain, label])]
    filters = [tag for tag in target.tags if tag != "manual"]
    return [test for test in tests if all(passes_filter(test, tag) for tag in filters)]


def passes_filter(test: Target, tag: str) -> bool:
    """Whether a test has a tag or size, or lacks one that follows a minus sign."""
    return (tag.lstrip("+-") in (*test.tags, test.values.get("size", "medium"))) != tag.startswith(
        "-"
    )
