"""Test results as the JUnit XML that CI servers read."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

from kforge.cli.outcome import TestResult

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_junit(path: str, tests: Sequence[TestResult]) -> None:
    counts = Counter(test.status for test in tests)
    totals = {"tests": len(tests), "failures": counts["failed"], "skipped": counts["skipped"]}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {k: str(v) for k, v in totals.items()})
    suite.set("name", "kforge")
    for test in tests:
        package, _, name = test.label.partition(":")
        seconds = f"{test.seconds:.3f}"
        case = ElementTree.SubElement(suite, "testcase", classname=package, name=name, time=seconds)
        properties = ElementTree.SubElement(case, "properties")
        for field, value in (("device", test.device), ("cached", test.cached)):
            ElementTree.SubElement(properties, "property", name=field, value=_text(value))
        if tag := {"failed": "failure", "skipped": "skipped"}.get(test.status):
            reason = _text(test.reason)
            ElementTree.SubElement(case, tag, message=reason.partition("\n")[0]).text = reason
        if test.log:
            ElementTree.SubElement(case, "system-out").text = _text(test.log)
    ElementTree.indent(root)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _text(value: object) -> str:
    return _NOT_IN_XML.sub("\ufffd", str(value))
