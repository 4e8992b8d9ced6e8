"""Release 0.1.0 issued these. They keep their meaning, and today's sentence says what that was."""

from pathlib import Path

import pytest

import reinproof

FOLDER = Path(__file__).parent / "format1" / "claims"


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("falls", "certified", "Every covered path ends early, by step 1"),
        ("floor", "certified", "assumed floor"),
        ("constant", "violated", "(sat)"),  # Y > 0.1, where X is 0.1 exactly and is rounded on entry
    ],
)
def test_a_stored_claim_keeps_its_meaning(name, verdict, words):
    audit = reinproof.verify(FOLDER / f"{name}.cert.json", FOLDER / "key.pub", workers=1)
    assert (audit.valid, audit.verdict) == (True, verdict), audit.message
    assert words in audit.summary
    assert "in its format 1 meaning" in audit.answers["subject"].detail
