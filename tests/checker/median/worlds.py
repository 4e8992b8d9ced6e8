"""A walker who is safe only while it stays put, and whose true risk has a closed form."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import beta, norm

import reinproof
import tests.spec.simulators.toy  # noqa: F401
from reinproof_verify.certificate import read_certificate
from testkit.models import write_mlp

LINE = """(declare-environment "toy/Line-v0" (declare-state x Real [] "position"))
(declare-unsafe (> (abs x) 0.5))"""
PICTURE = LINE.replace("toy/Line", "toy/PictureLine")
SEE, DECIDE = '(network see "see.onnx")', '(network q "q.onnx")'
PLAIN = f"(gaussian-noise 0.5) {SEE} (median 101) {DECIDE}"
TERMS = "(samples 20000) (confidence 0.99) (risk 0.01)"


def true_radius(gap, deviation, slope, *, draws=101, risk=0.01, horizon=3):
    """A normal draw has its mean `gap` below the threshold, and a unit of attack adds `slope` to it."""
    a_step = 1 - (1 - risk) ** (1 / horizon)
    a_draw = beta.ppf(a_step, (draws + 1) / 2, (draws + 1) / 2)
    return (gap + deviation * norm.ppf(a_draw)) / slope


@dataclass
class Desk:
    """A folder with the networks `see` and `q`, where every certificate goes to the independent verifier."""

    folder: Path
    keys: reinproof.KeyPair

    def see(self, weights):
        weights = np.atleast_2d(np.asarray(weights, float))
        write_mlp(self.folder / "see.onnx", [(weights, np.zeros(len(weights)))])

    def move_above(self, threshold, weights=(1.0,)):
        """The policy steps right if its weighted medians pass the threshold, and else stays."""
        rows = np.outer([0, 0, 1], weights)
        write_mlp(self.folder / "q.onnx", [(rows, np.array([-100.0, threshold, 0.0]))])

    def spec(self, stages=PLAIN, query="(search-up-to 100)", *, world=LINE, terms=TERMS, scope="", attack=""):
        path = self.folder / "walk.rlspec"
        path.write_text(f"""(spec-version <1.0>) {world} (declare-policy {stages} (action argmax))
            (declare-perturbation observation l2 per-step {attack})
            (certify-safety {scope or "(horizon 3) (seeds 0)"} {terms} {query})""")
        return path

    def check(self, spec, *, fresh=False, **options):
        result = reinproof.check(spec, key=self.keys.private, **{"workers": 1, **options})
        audit = reinproof.verify(result.certificate, [self.keys.public], spec=spec, workers=1, fresh=fresh)
        assert audit.valid, audit.message
        return read_certificate(result.certificate)
