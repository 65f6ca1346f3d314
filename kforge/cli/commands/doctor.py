from __future__ import annotations

import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import cast

import starlark

from kforge.cli.console import GREEN, RED, YELLOW
from kforge.cli.flags import Parser
from kforge.cli.session import Session
from kforge.engine.execution.landlock import Landlock
from kforge.engine.loading.workspace import kforge_root
from kforge.engine.repositories.declaration import Declaration
from kforge.engine.repositories.diagnosis import Finding, examine_machine, examine_repositories
from kforge.engine.repositories.probes import gpu_facts
from kforge.engine.repositories.protocol import Host, Site
from kforge.engine.state.observer import Observer
from kforge.errors import KforgeError

EXAMPLES = """
kforge doctor
kforge doctor --json
"""

NEEDS_WORKSPACE = False

_COLORS = {"ok": GREEN, "absent": YELLOW, "problem": RED}


def add_flags(parser: Parser) -> None:
    """Only the common ones."""


def run(session: Session) -> int:
    host = Host(Site("", session.home, True, Observer({}), session.console))
    findings = [*examine_machine(host), _gpu(host), _sandbox()]
    where = session.workspace or "none in this folder or above it"
    fix = "" if session.workspace else "kforge init"
    findings.append(Finding("workspace", "ok" if session.workspace else "absent", where, fix))
    try:
        findings += examine_repositories(_declarations(session), host)
    except KforgeError as error:
        what = f"{error.where}: {error.what}" if error.where else error.what
        findings.append(Finding("WORKSPACE", "problem", what, error.fix))

    session.result["doctor"] = [asdict(finding) for finding in findings]
    width = max(len(finding.name) for finding in findings)
    for finding in [] if session.wants_json else findings:
        status = f"{finding.status:7}"
        if sys.stdout.isatty():
            status = session.console.paint(status, _COLORS[finding.status])
        print(f"{status}  {finding.name:{width}}  {finding.detail}")
        if finding.fix:
            print(f"{'':{width + 9}}  fix: {finding.fix}")
    return 1 if any(finding.status == "problem" for finding in findings) else 0


def _gpu(host: Host) -> Finding:
    """The rules decide whether a GPU counts, so they are asked."""
    facts = gpu_facts(host)
    if not facts["devices"]:
        return Finding("gpu", "absent", "CUDA is compiled as usual, and tested in the emulator")
    devices = ", ".join(f"{each['name']} ({each['arch']})" for each in facts["devices"])
    found = f"{devices}, driver {facts['driver']}"
    path, rules = Path(kforge_root(host.home), "rules/cuda/gpus.bzl"), starlark.Module()
    starlark.eval(rules, starlark.parse(path.name, path.read_text()), starlark.Globals.standard())
    if obstacle := rules.freeze().call("obstacle", facts):
        why, fix = cast("tuple[str, str]", obstacle)
        return Finding("gpu", "absent", f"{found}: {why}, so CUDA is tested in the emulator", fix)
    return Finding("gpu", "ok", found)


def _sandbox() -> Finding:
    if Landlock((), ()).available:
        return Finding("sandbox", "ok", "Landlock")
    detail = "no Landlock: an action can read undeclared files by their absolute paths"
    return Finding("sandbox", "absent", detail, "use Linux 5.19 or newer, with Landlock enabled")


def _declarations(session: Session) -> list[Declaration]:
    """The workspace's repositories; outside one, those of an empty workspace."""
    with tempfile.TemporaryDirectory() as empty:
        if session.workspace is None:
            Path(empty, "WORKSPACE").touch()
            session.workspace = os.path.realpath(empty)
        session.options.offline = True
        with session.in_workspace():
            rows = session.load(lambda loader: list(map(tuple, loader.externals.declared.values())))
    return [Declaration(*row) for row in rows]
