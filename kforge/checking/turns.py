"""The calls that one case makes. References are dear, so a large case makes more use of each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kforge.checking.cases import HEAVY, LARGE_TEAM, Case, Layout, Theme
from kforge.checking.plan import FAR_SIZES
from kforge.checking.references import Reference
from kforge.checking.space import elements, work
from kforge.contract.contract import Contract

_SLOW = 1 << 30  # work


@dataclass(frozen=True)
class Turn:
    reference: Reference
    layout: Layout
    threads: int
    shifted: str = ""  # the one tensor that is less aligned than the layout says

    def shares_buffers_with(self, other: Turn) -> bool:
        return (self.layout, self.shifted) == (other.layout, other.shifted)


def turns(
    contract: Contract, case: Case, references: Sequence[Reference], on_cpu: bool
) -> list[Turn]:
    if not references:
        return []
    first, last = references[0], references[-1]
    each_shifted = [
        Turn(first, Layout.ALIGNED, case.threads, p.name) for p in contract.signature.tensors
    ]
    match case.theme:
        case Theme.ONE_SHIFTED:
            return each_shifted
        case Theme.VAST:
            return [Turn(first, Layout.ALIGNED, 2)]
        case Theme.CROSSED if not on_cpu:
            return [Turn(first, case.layout, 1)]
        case Theme.CROSSED | Theme.DECLARED | Theme.FAR | Theme.STEERED:
            aligned = [first, *(each for each in references if each.style.nudged)]
            found = [Turn(each, Layout.ALIGNED, 2) for each in aligned]
            rung = case.number % len(FAR_SIZES) if case.theme == Theme.FAR else None
            is_quick = on_cpu and case.theme != Theme.CROSSED and rung in (None, 2)
            is_quick &= work(contract, case.sizes) < _SLOW
            found.append(Turn(first if is_quick else last, Layout.SHIFTED, 3))
            if is_quick:
                found.append(Turn(last, Layout.AT_END, LARGE_TEAM if case.number % 4 == 0 else 1))
            is_brief = (
                on_cpu and work(contract, case.sizes) + elements(contract, case.sizes) < 8 * HEAVY
            )
            return found + each_shifted * (is_brief and (case.theme == Theme.STEERED or rung == 1))
    return [Turn(each, case.layout, case.threads) for each in references]
