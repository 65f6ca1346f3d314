"""The JSON reports that tests and actions write."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Report:
    """The fields that kforge understands, each "" if absent, and all of them for --json."""

    status: str
    reason: str
    note: str
    device: str
    output: str  # in a status file, what the command printed
    fields: Mapping[str, object]


def read_report(path: str) -> Report:
    """An empty file says nothing; one that is not a JSON object is a failure."""
    with open(path, "rb") as file:
        data = file.read()
    try:
        fields = json.loads(data or b"{}")
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        fields = {"status": "failed", "reason": "the report is not a JSON object"}
    status = str(fields["status"]) or "failed" if "status" in fields else ""
    texts = (str(fields.get(name) or "") for name in ("reason", "note", "device", "output"))
    reason, note, device, output = texts
    return Report(status, reason, note, device, output, fields)
