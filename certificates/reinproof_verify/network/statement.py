"""What a VNN-LIB certificate says: its sentence and its assumptions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from reinproof_spec.language.spec import (
    NetworkQuery,
)
from reinproof_verify.assumptions import ARITHMETIC, WITNESS
from reinproof_verify.conditions import why_unknown

if TYPE_CHECKING:
    from reinproof_verify.claim import Stated


def sentence(query: NetworkQuery, stated: Stated) -> str:
    return {
        "certified": "No input satisfies the query (unsat).",
        "violated": "An input satisfies the query (sat), and the certificate holds it.",
        "unknown": f"Unknown whether any input satisfies the query: {why_unknown(stated.claim)}.",
    }[stated.claim.verdict]


def assumptions(query: NetworkQuery, facts: None) -> tuple[str, ...]:
    return (ARITHMETIC, WITNESS)
