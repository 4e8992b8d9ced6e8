"""Issues certificates whose evidence a test wrote out, with no checker, and verifies them."""

import re
from functools import cache

import numpy as np

import tests.spec.simulators.toy  # noqa: F401
from reinproof_spec.language import parse_spec
from reinproof_spec.language.spec import Spec
from reinproof_spec.models import load_model
from reinproof_spec.problem import load_problem
from reinproof_spec.simulators import inspect_simulator
from reinproof_verify import verify
from reinproof_verify.backends import assumptions_for
from reinproof_verify.certificate import Certificate
from reinproof_verify.writing import subjects_of
from tests.verifier.forge import TRUSTED, payload_of, sign

PROOF_TYPES = {
    **dict.fromkeys(["method", "rows", "pieces", "children", "split_neuron", "slopes", "slope_neuron"], "u1"),
    **dict.fromkeys(["slope_step", "multipliers", "multiplier_neuron"], "u1"),
    "weights": "f2",
    "split_point": "f4",
    "multiplier_upper": "?",
    "multiplier_value": "f2",
}


def proof_columns(**given):
    """The `proof.*` columns. By default there is one refutation, with no slopes or multipliers."""
    none = [0] * len(given.get("children", []))
    values = {"method": [1], "rows": [0], "pieces": [len(none)], "slopes": none, "multipliers": none} | given
    types = PROOF_TYPES | ({"tangent": "f2"} if "tangent" in given else {})
    return {f"proof.{name}": np.array(values.get(name, []), dtype) for name, dtype in types.items()}


class Desk:
    def __init__(self, folder, workers):
        self.folder, self.workers, self._load = folder, workers, cache(load_model)

    def problem(self, text, model=None):
        spec = parse_spec(text, self.folder / "spec")
        return load_problem(spec, {"": self.folder / model} if model else {}, load=self._load)

    def issue(self, text, claim, evidence, model=None):
        problem = self.problem(text, model)
        spec = problem.spec
        facts = inspect_simulator(spec.environment, self.workers) if isinstance(spec, Spec) else None
        assumptions = assumptions_for(spec, facts)
        return Certificate(
            spec.format_version,
            text,
            claim,
            subjects_of(problem.models),
            assumptions,
            facts and facts.record,
            (),
            evidence,
        )

    def verify(self, certificate, **options):
        path = sign(payload_of(certificate), self.folder / "signed.cert.json")
        return verify(path, TRUSTED, workers=self.workers, load=self._load, **options)

    def accepts(self, certificate, **options):
        result = self.verify(certificate, **options)
        assert (result.message, result.valid, result.claim) == ("", True, certificate.claim), result
        assert all(answer.holds for answer in (result.signer, result.subject, result.evidence, result.replay))

    def rejects(self, certificate, cause, question="evidence", **options):
        result = self.verify(certificate, **options)
        assert result.valid is False, result
        assert re.search(cause, result.message), result.message
        assert result.signer.holds
        assert getattr(result, question).holds is False, result
