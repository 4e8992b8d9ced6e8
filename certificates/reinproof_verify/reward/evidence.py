"""A reward certificate's evidence, read for people: the returns and the two curves."""

from dataclasses import dataclass

import numpy as np

from reinproof_spec.arrays import Floats
from reinproof_spec.errors import InputError
from reinproof_verify.claim import Evidence


@dataclass(frozen=True)
class Curve:
    """A return against the attacker's budget. `errors` are standard errors, for a measured curve."""

    radii: Floats
    values: Floats
    errors: Floats | None = None


@dataclass(frozen=True)
class RewardEvidence:
    returns: Floats
    curve: Curve | None  # certified; the duals have none
    attack_curve: Curve | None  # the mean return under our attack
    attack_episodes: int  # behind each point of the attack's curve
    violation_returns: Floats | None  # under attack at the spec's radius


def read_evidence(evidence: Evidence) -> RewardEvidence | None:
    """The evidence, not verified; None if the run was stopped before it had any."""
    if not evidence:
        return None

    def column(name: str, *shape: int | None) -> Floats:
        values = np.asarray(evidence.get(name, ()), np.float64)
        fits = values.ndim == len(shape) and all(
            a in (b, None) for a, b in zip(shape, values.shape, strict=True)
        )
        if not (values.size and fits):
            raise InputError(f"the certificate's column {name} is missing or has the wrong shape")
        return values

    curve, attack_curve, episodes = None, None, 0
    if "curve.radii" in evidence:
        radii = column("curve.radii", None)
        curve = Curve(radii, column("curve.bounds", len(radii)))
    if "attack.radii" in evidence:
        radii = column("attack.radii", None)
        attacked = column("attack.returns", len(radii), None)
        episodes = attacked.shape[1]
        attack_curve = Curve(
            radii, attacked.mean(axis=1), attacked.std(axis=1) / np.sqrt(max(episodes - 1, 1))
        )
    violation = column("violation.returns", None) if "violation.returns" in evidence else None
    return RewardEvidence(column("returns", None), curve, attack_curve, episodes, violation)
