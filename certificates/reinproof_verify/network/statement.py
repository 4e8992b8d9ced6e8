"""What a VNN-LIB certificate says: its sentence and its assumptions."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from operator import sub
from typing import TYPE_CHECKING

from reinproof_spec.language.spec import (
    Case,
    NetworkQuery,
)
from reinproof_verify.assumptions import ARITHMETIC, WITNESS
from reinproof_verify.conditions import line, why_unknown
from reinproof_verify.wording import counted

if TYPE_CHECKING:
    from reinproof_verify.claim import Stated


def sentence(query: NetworkQuery, stated: Stated) -> str:
    if stated.claim.verdict == "violated":
        return "An input satisfies the query (sat), and the certificate holds it."
    if stated.claim.verdict == "unknown":
        return f"Unknown whether any input satisfies the query: {why_unknown(stated.claim)}."
    vacuous = "Its conditions on the outputs contradict each other, so any network would pass."
    is_vacuous = all(map(_has_opposite_rows, query.cases))
    return line(["No input satisfies the query (unsat).", _extent(query.cases), vacuous * is_vacuous])


def assumptions(query: NetworkQuery, facts: None) -> tuple[str, ...]:
    return (ARITHMETIC, WITNESS)


def _extent(cases: Sequence[Case]) -> str:
    boxes = {(case.lower, case.upper) for case in cases}
    widest = max(max(map(sub, upper, lower)) for lower, upper in boxes)
    if widest == 0:
        return f"It covers only {counted(len(boxes), 'point')}."
    where = "one box" if len(boxes) == 1 else f"{len(boxes):,} boxes"
    return f"It covers {where} of inputs, whose widest side is about {widest:.3g}."


def _has_opposite_rows(case: Case) -> bool:
    """Whether a sum of outputs must be both above a number and below it. It finds no other contradiction."""
    tightest: dict[tuple[tuple[int, Fraction], ...], tuple[Fraction, bool]] = {}
    for row, limit, is_strict in zip(case.rows, case.exact_limits, case.strict, strict=True):
        scale = Fraction(max(map(abs, row)) or 1)
        direction = tuple((i, Fraction(weight) / scale) for i, weight in enumerate(row) if weight)
        bound = limit / scale, not is_strict
        tightest[direction] = min(bound, tightest.get(direction, bound))
        if opposite := tightest.get(tuple((i, -weight) for i, weight in direction)):
            gap = bound[0] + opposite[0]
            if gap < 0 or (gap == 0 and not (bound[1] and opposite[1])):
                return True
    return False
