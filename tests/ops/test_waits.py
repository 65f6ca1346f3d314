"""A kernel's host code must wait for the work that uses its pinned memory. On the emulator."""

import pytest


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("right", "passed", ""),
        ("reads_early", "failed", "touches memory that a copy may still be writing"),
        ("reuses_in_the_next_call", "failed", "writes memory that a copy may still be reading"),
    ],
)
def test_host_code_that_does_not_wait_fails_its_check(kernels, name, status, words):
    label = f"//waits:{name}_test"
    (test,) = kernels.json("test", "--config=emulate", label, code=None)["tests"].values()
    assert test["status"] == status, test
    assert words in (test.get("reason") or "")
