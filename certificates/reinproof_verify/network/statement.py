"""What a VNN-LIB certificate says: its sentence and its assumptions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from reinproof_spec.language.spec import (
    NetworkQuery,
)
from reinproof_verify.assumptions import ARITHMETIC, WITNESS

if TYPE_CHECKING:
    from reinproof_verify.claim import Stated

_SENTENCES = {
    "certified": "No input satisfies the query (unsat).",
    "violated": "An input satisfies the query (sat), and the certificate holds it.",
    "unknown": "The query was neither proved unsat nor shown sat.",
}


def sentence(query: NetworkQuery, stated: Stated) -> str:
    return _SENTENCES[stated.claim.verdict]


def assumptions(query: NetworkQuery, facts: None) -> tuple[str, ...]:
    return (ARITHMETIC, WITNESS)
