"""Autograd calls a backward op, so no caller can see to a domain that the op itself lacks."""

from __future__ import annotations

import re
from collections.abc import Mapping

from kforge.contract.contract import Contract
from kforge.contract.domain import Domain, Limit
from kforge.contract.expression import Expression
from kforge.errors import KforgeError


def require_no_narrower(forward: Contract, backward: Contract, whose: str) -> None:
    """`whose` says what has the domains of `backward`."""
    names = _renaming(forward, backward)
    arguments = {p.name for p in forward.signature.arguments}
    for domain in backward.domains:
        known = forward.domains_of(domain.tensor)
        if not any(_contains(domain, each, names) for each in known):
            can_share = f", or give {forward.name} the same" * (domain.tensor in arguments)
            raise KforgeError(
                f"backward: {whose} needs that {domain}, but autograd may give it other values",
                fix=f'remove "{domain.tensor}" from that domain{can_share}',
            )


def _renaming(forward: Contract, backward: Contract) -> dict[str, str]:
    """What the forward op calls each size and scalar of the backward op."""
    own = {p.name: p for p in forward.signature.parameters}
    names = {p.name: p.name for p in backward.signature.scalars if p.name in own}
    for p in backward.signature.tensors:
        if like := own.get(p.name) or own.get(p.name.removeprefix("d_")):
            pairs = zip(p.dims, like.dims, strict=False)
            names |= {ours.text: f"({theirs.text})" for ours, theirs in pairs}
    return names


def _contains(outer: Domain, inner: Domain, names: Mapping[str, str]) -> bool:
    def reaches(limit: Limit, other: Limit, sign: int) -> bool:
        if limit is None or other is None:
            return limit is None
        if isinstance(limit, Expression) and isinstance(other, Expression):
            text = re.sub(r"\b[A-Za-z_]\w*", lambda name: names.get(name[0], name[0]), limit.text)
            is_same = Expression.of(Expression.parse(text).tree) == Expression.of(other.tree)
            return is_same and set(limit.names) <= set(names)
        if isinstance(limit, Expression) or isinstance(other, Expression):
            return False
        return sign * limit >= sign * other

    within = reaches(outer.low, inner.low, -1) and reaches(outer.high, inner.high, 1)
    return within and inner.given >= outer.given
