"""Small safety problems, and their exact answers by brute force."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

import gymnasium
import numpy as np
from scipy.optimize import linprog

import reinproof
import tests.spec.simulators.toy  # noqa: F401
from reinproof.search import DEFAULT_SETTINGS, SearchSettings
from reinproof.tasc import Tasc
from reinproof.tasc.certification import certify_safety
from reinproof_spec.language import read_spec
from reinproof_verify.certificate import read_certificate
from reinproof_verify.claim import Claim
from reinproof_verify.safety.evidence import StartEvidence, read_starts
from testkit.models import write_mlp

POLE = """(declare-environment "CartPole-v1" (declare-state S Real [4] "state"))
(declare-unsafe (> (abs S[2]) 0.08))"""
HIGHWAY = """(declare-environment "highway-fast-v0" (declare-state crashed Bool [] "crashed"))
(declare-unsafe crashed)"""
# Pushes the cart to the side that the pole is falling to.
BALANCE = np.array([0.05, 0.2, 2.0, 0.7], np.float32)
# Moves to 0 from beyond 0.5 on either side, and else stays.
HOMING = [(np.array([[1.0], [0.0], [-1.0]]), np.array([0.0, 0.5, 0.0]))]


def line(kind="Line", wall=2.5, **options):
    settings = " ".join(f'(option "{key}" {value})' for key, value in options.items())
    return f"""(declare-environment "toy/{kind}-v0" {settings} (declare-state x Real [] "position"))
(declare-unsafe (> (abs x) {wall}))"""


def balancer(path, weights=BALANCE):
    return write_mlp(path, [(np.stack([np.zeros_like(weights), weights]), np.zeros(2))])


@dataclass
class Outcome:
    claim: Claim
    starts: list[StartEvidence]
    evidence: dict
    steps: int


@dataclass
class Desk:
    """Checks specs about `model` in a folder, and has the independent verifier confirm every certificate."""

    folder: Path
    keys: reinproof.KeyPair
    settings: SearchSettings = DEFAULT_SETTINGS

    @property
    def model(self):
        return self.folder / "policy.onnx"

    def check(
        self,
        world,
        query,
        *,
        attack="linf per-step",
        stages="",
        sources="",
        model=None,
        on_steps=None,
        **options,
    ):
        spec = self.folder / "safety.rlspec"
        spec.write_text(f"""(spec-version <1.0>) {world}
            (declare-policy {stages} (network q "{model or self.model}" {sources}) (action argmax))
            (declare-perturbation observation {attack}) (certify-safety {query})""")
        steps, lines = [0], options.pop("lines", [])

        def progress(what, done, _total):
            lines.append(what)
            if what.endswith("simulator steps"):
                steps.append(done)
                if on_steps:
                    on_steps(done)

        with patch.object(Tasc, "certifier", return_value=partial(certify_safety, settings=self.settings)):
            result = reinproof.check(
                spec, key=self.keys.private, progress=progress, **{"workers": 1, **options}
            )
        audit = reinproof.verify(result.certificate, [self.keys.public], spec=spec, workers=1)
        assert audit.valid, audit.message
        certificate = read_certificate(result.certificate)
        starts = read_starts(read_spec(spec), certificate.evidence)
        return Outcome(certificate.claim, starts, dict(certificate.evidence), steps[-1])


def falling_paths(seed, horizon):
    """The observations and actions of every path on which the pole passes its limit."""
    env = gymnasium.make("CartPole-v1").unwrapped
    first, _ = env.reset(seed=seed)
    paths = [(env.state, [first], [])]
    while paths:
        state, observations, actions = paths.pop()
        if abs(state[2]) > 0.08:
            yield np.array(observations[:-1], float), np.array(actions)
        elif len(actions) < horizon:
            for action in (0, 1):
                env.state = state
                observation, *_ = env.step(action)
                paths.append((env.state, [*observations, observation], [*actions, action]))


def exact_radius(seed, horizon, dual_norm=1):
    """For the balancer: a step needs its score's distance from 0, over the dual norm of the weights."""
    needs = [
        np.max(-(2 * actions - 1) * (observations @ BALANCE)) / np.linalg.norm(BALANCE, dual_norm)
        for observations, actions in falling_paths(seed, horizon)
    ]
    return min(needs, default=np.inf)


def exact_radius_with_history(seed, horizon, older, newer):
    """For a score of older @ (the frame before) + newer @ (this frame): one linear program a path."""
    radii = []
    for observations, actions in falling_paths(seed, horizon):
        steps = len(actions)
        before = np.eye(steps)[np.maximum(np.arange(steps) - 1, 0)]
        losses = -(2 * actions - 1)[:, None] * (np.kron(before, older) + np.kron(np.eye(steps), newer))
        ball = np.vstack([np.eye(4 * steps), -np.eye(4 * steps)])
        rows = np.block([[losses, np.zeros((steps, 1))], [ball, -np.ones((8 * steps, 1))]])
        limits = np.concatenate([-losses @ observations.ravel(), np.zeros(8 * steps)])
        radii.append(linprog(np.eye(4 * steps + 1)[-1], rows, limits, bounds=(None, None)).fun)
    return min(radii)
