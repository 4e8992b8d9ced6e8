"""Release 0.1.0 signed this certificate, whose proof splits the squares that it wrote SiLU with."""

from pathlib import Path

import reinproof
from reinproof_verify.certificate import read_certificate

FOLDER = Path(__file__).parent / "format1" / "products"


def test_format_1_keeps_silu_as_a_difference_of_squares():
    audit = reinproof.verify(
        FOLDER / "q.cert.json", [FOLDER / "signer.key.pub"], networks={"": FOLDER / "q.onnx"}, workers=1
    )
    assert (audit.valid, audit.verdict) == (True, "certified")
    inputs_and_silus = 2 + 6
    assert read_certificate(FOLDER / "q.cert.json").evidence["proof.slope_neuron"].max() >= inputs_and_silus
