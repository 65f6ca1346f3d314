"""The values that a tensor may hold. The caller sees to it; the check draws no others."""

from __future__ import annotations

import math
from dataclasses import dataclass

from kforge.contract.evaluation import Values
from kforge.contract.expression import Expression
from kforge.errors import KforgeError

Limit = Expression | float | None


@dataclass(frozen=True)
class Domain:
    """Every domain rules out NaN and the infinities."""

    tensor: str
    low: Limit = None
    high: Limit = None
    given: bool = False  # only values such as the oracle's inputs() gives

    @staticmethod
    def parse(tensor: str, value: object) -> Domain:
        match value:
            case "finite" | "given":
                return Domain(tensor, given=value == "given")
            case [int() | float() | str() | None as low, int() | float() | str() | None as high]:
                domain = Domain(tensor, _limit(low), _limit(high))
                if domain.expressions or domain.range({})[0] <= domain.range({})[1]:
                    return domain
        raise KforgeError(
            f'domain: cannot read "{tensor}": {value!r}',
            fix='write "finite", "given", or a range from low to high, such as '
            + ' [0, 1], [0, None] or [0, "V - 1"]',
        )

    @property
    def expressions(self) -> list[Expression]:
        return [limit for limit in (self.low, self.high) if isinstance(limit, Expression)]

    def range(self, sizes: Values) -> tuple[float, float]:
        def value(limit: Limit, otherwise: float) -> float:
            if isinstance(limit, Expression):
                return float(limit(sizes))
            return otherwise if limit is None else limit

        return value(self.low, -math.inf), value(self.high, math.inf)

    def to_json(self) -> str | list[str | float | None]:
        """The reverse of `parse`."""
        return "given" if self.given else self._limits if self._limits != [None, None] else "finite"

    @property
    def _limits(self) -> list[str | float | None]:
        return [x.text if isinstance(x, Expression) else x for x in (self.low, self.high)]

    def __str__(self) -> str:
        if self.given:
            return f"{self.tensor} holds only such values as the oracle's inputs() gives"
        low, high = self._limits
        limits = [f"at least {low}"] * (low is not None) + [f"at most {high}"] * (high is not None)
        return f"{self.tensor} is {' and '.join(['finite', *limits])}"


def _limit(value: float | str | None) -> Limit:
    return Expression.parse(value) if isinstance(value, str) else value
