"""Release 0.1.0 signed this certificate: `(history 2)` of CartPole, reshaped into a [1, 4, 2] model."""

from pathlib import Path

import pytest

import reinproof
from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec
from reinproof_verify.certificate import read_certificate

FOLDER = Path(__file__).parent / "format1" / "layouts"


def test_format_1_repeats_the_first_frame_and_reshapes_to_fit():
    audit = reinproof.verify(FOLDER / "q.cert.json", [FOLDER / "signer.key.pub"], workers=1)
    assert (audit.valid, audit.verdict) == (True, "certified")
    with pytest.raises(InputError, match=r"\(history 2 \(pad first\)\) repeats the first frame"):
        parse_spec(read_certificate(FOLDER / "q.cert.json").spec_text, FOLDER / "q.rlspec")
