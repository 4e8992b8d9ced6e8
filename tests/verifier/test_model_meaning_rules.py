"""A model on which onnxruntime and the ONNX standard differ supports no claim."""

import numpy as np
import pytest

from reinproof_spec.models import Model
from reinproof_verify.claim import Claim
from testkit.models import write_mlp
from tests.verifier.desk import proof_columns

QUERY = """(declare-const X_0 Real) (declare-const Y_0 Real)
    (assert (>= X_0 -1)) (assert (<= X_0 1)) (assert (>= Y_0 2))"""


@pytest.fixture
def unsat(desk):
    write_mlp(desk.folder / "identity.onnx", [([[1]], [0])])
    evidence = proof_columns() | {"network.refutation": np.uint8([0])}
    return desk.issue(QUERY, Claim("certified", "network"), evidence, "identity.onnx")


@pytest.mark.parametrize("name", ["unsat", "safe"])
def test_a_proof_fails_once_onnxruntime_computes_another_function(desk, name, request, monkeypatch):
    certificate, honest = request.getfixturevalue(name), Model.results_in_onnxruntime
    desk.accepts(certificate)
    monkeypatch.setattr(Model, "results_in_onnxruntime", lambda *given: [y + 0.01 for y in honest(*given)])
    desk.rejects(certificate, "two meanings", "subject")
