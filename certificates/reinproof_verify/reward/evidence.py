"""The one reader of reward evidence (docs/format/reward.md), for the verifier's rules and for reports.

It checks the evidence's form. Which columns a spec calls for, and their lengths, is for the rules to say.
"""

from dataclasses import dataclass

import numpy as np

from reinproof_spec.arrays import Floats
from reinproof_verify.answers import require
from reinproof_verify.claim import Evidence
from reinproof_verify.columns import Columns


@dataclass(frozen=True)
class Curve:
    """A return against the attacker's budget. `errors` are standard errors, for a measured curve."""

    radii: Floats
    values: Floats
    errors: Floats | None = None


@dataclass(frozen=True)
class StoredAttack:
    """An attacker's parameters, and the returns under it."""

    slopes: Floats
    steps: int
    threshold: float
    radii: Floats
    returns: Floats  # [radii, episodes]


@dataclass(frozen=True)
class RewardEvidence:
    returns: Floats
    pilot_returns: Floats | None
    band_level: Floats | None
    dual_point: Floats | None
    curve: Curve | None  # certified; the duals have none
    attack: StoredAttack | None
    violation_returns: Floats | None  # under attack at the spec's radius

    @property
    def attack_episodes(self) -> int:
        """How many are behind each point of the attack's curve."""
        return self.attack.returns.shape[1] if self.attack else 0

    @property
    def attack_curve(self) -> Curve | None:
        """The mean return under the attack."""
        if not self.attack:
            return None
        errors = self.attack.returns.std(axis=1) / np.sqrt(max(self.attack_episodes - 1, 1))
        return Curve(self.attack.radii, self.attack.returns.mean(axis=1), errors)


def read_evidence(evidence: Evidence) -> RewardEvidence | None:
    """The evidence, not verified; None if the run was stopped before it had any."""
    return take_evidence(Columns(evidence)) if "returns" in evidence else None


def take_evidence(columns: Columns) -> RewardEvidence:
    def optional(name: str, length: int | None = None) -> Floats | None:
        return _take(columns, name, length) if name in columns else None

    returns, curve, attack = _take(columns, "returns", None), None, None
    if "curve.radii" in columns:
        radii = _take_radii(columns, "curve.radii", 256)
        curve = Curve(radii, _take(columns, "curve.bounds", len(radii)))
    if "attack.slopes" in columns:
        slopes = columns.take("attack.slopes", "f64", None, None)
        steps = int(columns.take("attack.strikes", "i64", 1)[0])
        threshold = float(_take(columns, "attack.threshold", 1)[0])
        radii = _take_radii(columns, "attack.radii", 16)
        attack = StoredAttack(
            slopes, steps, threshold, radii, _take(columns, "attack.returns", len(radii), None)
        )
    pilot, level, point = optional("pilot.returns"), optional("band.level", 1), optional("dual.point", 3)
    return RewardEvidence(returns, pilot, level, point, curve, attack, optional("violation.returns"))


def _take(columns: Columns, name: str, *shape: int | None) -> Floats:
    values = columns.take(name, "f64", *shape)
    require(values.size, f"column {name!r} is empty")
    return values


def _take_radii(columns: Columns, name: str, most: int) -> Floats:
    radii = columns.take(name, "f64", None)
    require(1 <= len(radii) <= most, f"{name!r}: expected 1 to {most} budgets, found {len(radii)}")
    require(radii[0] >= 0 and (np.diff(radii) > 0).all(), f"{name!r}: the budgets must rise, from at least 0")
    return radii
