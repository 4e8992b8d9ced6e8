"""The report draws the frames that the network received."""

import numpy as np
import pytest

import reinproof
from reinproof.safety.frames import counterexample_panel
from reinproof.workers import Workers
from reinproof_spec.language import read_spec
from reinproof_spec.problem import load_problem
from reinproof_verify.safety.evidence import Counterexample
from testkit.models import Net
from tests.checker.tasc.worlds import line

UNROUNDED = "before rounding"


@pytest.fixture
def spec(tmp_path):
    """An integer network that steps right once it sees a position above 1.5."""
    net = Net([1, 1], np.int32)
    net.save(tmp_path / "q.onnx", net.dense(net.Cast(net.input, to=1), [[0], [0], [1]], [-9, 1.5, 0]))
    path = tmp_path / "walk.rlspec"
    path.write_text(f"""(spec-version <1.0>) {line(wall=0.5)}
        (declare-policy (network q "q.onnx") (action argmax))
        (declare-perturbation observation linf per-step) (certify-safety (horizon 1) (seeds 0) (radius 3))""")
    return path


def test_a_perturbed_frame_is_rounded_to_the_networks_input(spec):
    problem = load_problem(read_spec(spec))
    attack = Counterexample(2.0, (2,), np.array([1.6]), np.ones((1, 1), np.float32))
    with Workers(1) as workers:
        (step,) = counterexample_panel(workers, problem.spec, problem.models, 0, attack, "").steps
    assert [frame.cells[0][0].text for frame in step.frames] == ["0.0000", "2.0000"]


def test_only_a_report_that_has_no_models_draws_unrounded_frames(spec, keys, tmp_path):
    certificate = reinproof.check(spec, key=keys.private, workers=1).certificate
    for trust in ([], [keys.public]):
        reinproof.report(certificate, tmp_path / "page.html", trust=trust, workers=1)
        text = (tmp_path / "page.html").read_text()
        assert "A counterexample from seed 0" in text
        assert (UNROUNDED in text) == (not trust)
