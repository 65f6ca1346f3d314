"""The JSON reports that tests and actions write. The engine understands `status` and `reason`."""

from __future__ import annotations

import json
from typing import Any


def read_report(path: str) -> dict[str, Any]:
    """An empty file says nothing; one that is not a JSON object is a failure."""
    with open(path, "rb") as file:
        data = file.read()
    try:
        report = json.loads(data or b"{}")
    except (ValueError, RecursionError):
        report = None
    if isinstance(report, dict):
        return report
    return {"status": "failed", "reason": "the report is not a JSON object"}
