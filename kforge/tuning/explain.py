"""`--explain`: which variants it means, and their remarks beside their rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from kforge.errors import UsageError, did_you_mean
from kforge.tuning.remarks import Remarks
from kforge.tuning.standings import Case, Explanation, Reports, Row

Recompile = Callable[[Sequence[str]], Mapping[str, Sequence[Remarks]]]  # ids; then by matrix


def explained(reports: Reports, words: Sequence[str], recompile: Recompile) -> Reports:
    """Each word is an id or a rank. An empty one means the candidate, or else the winner."""
    cases = [case for found in reports.values() for case in found]
    for word in words:
        if word and not any(_named(case, [word]) for case in cases):
            known = {row.id for case in cases for row in case.variants}
            fix = did_you_mean(word, known) or "give an id or a rank from the table"
            raise UsageError(f"--explain: there is no variant {word!r}", fix=fix)
    remarks = recompile(sorted({row.id for case in cases for row in _named(case, words)}))

    def add(label: str, case: Case) -> Case:
        by_id = {found.id: found for found in remarks.get(label, [])}
        rows = [Explanation(**vars(row) | vars(by_id[row.id])) for row in _named(case, words)]
        return replace(case, explanations=rows)

    return {label: [add(label, case) for case in found] for label, found in reports.items()}


def _named(case: Case, words: Sequence[str]) -> list[Row]:
    best = case.candidate or case.winner
    rows = {
        row.id: row
        for word in words
        for rank, row in enumerate(case.variants, 1)
        if word in (row.id, str(rank)) or (not word and best and row.id == best.id)
    }
    return list(rows.values())
