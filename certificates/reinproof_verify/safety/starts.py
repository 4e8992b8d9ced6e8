"""The seeds that a safety query starts from."""

import hashlib
from typing import cast

from reinproof_spec.language.spec import SafetyQuery, SampledStarts


def start_seeds(query: SafetyQuery) -> tuple[int, ...]:
    """The listed seeds, or independent 32-bit draws that depend on no library's generator."""
    if not isinstance(query.starts, SampledStarts):
        return cast(tuple[int, ...], query.starts)
    texts = (f"reinproof start {query.starts.seed} {index}" for index in range(query.starts.count))
    return tuple(int.from_bytes(hashlib.sha256(text.encode()).digest()[:4]) for text in texts)
