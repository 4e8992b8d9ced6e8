"""The best proof and the smallest counterexample so far, and the claim and the columns that they give."""

from dataclasses import dataclass

import numpy as np

from reinproof.reach.proof import Proof
from reinproof.reach.trees import Trees
from reinproof.search.radii import round_up
from reinproof_spec.arrays import Array
from reinproof_spec.closed_loop import ClosedLoop
from reinproof_spec.traces import Replay
from reinproof_verify.claim import Claim


@dataclass
class Bracket:
    required: float
    proof: Proof
    """The proof for every start, or else a partial one at the required radius."""
    attack: Replay | None = None

    @property
    def radius(self) -> float | None:
        return self.proof.radius if self.proof.share == 1 else None

    @property
    def attack_radius(self) -> float | None:
        """Rounded up, though not past a requirement that it breaks."""
        if self.attack is None:
            return None
        exact = self.attack.radius
        rounded = max(exact, float(round_up(exact)))
        return min(rounded, self.required) if exact <= self.required else rounded

    def add_attack(self, attack: Replay) -> None:
        """Keep the smallest attack. It voids a proof that it contradicts: the equations may be wrong."""
        if self.attack is None or attack.radius < self.attack.radius:
            self.attack = attack
        if attack.radius <= (self.required if self.radius is None else self.radius):
            self.proof = Proof(self.required)

    def claim(self) -> Claim:
        radius, attack_radius = self.radius, self.attack_radius
        if attack_radius is not None and attack_radius <= self.required:
            return Claim("violated", "reach", radius, attack_radius)
        if radius is not None and radius >= self.required:
            return Claim("certified", "reach", radius, attack_radius)
        return Claim("unknown", "reach", radius, attack_radius, self.proof.share if radius is None else None)

    def columns(self, loop: ClosedLoop, merges: int) -> dict[str, Array]:
        dynamics, attacks = loop.dynamics, [self.attack] if self.attack else []

        def rows(parts: list[Array], width: int) -> Array:
            return np.concatenate([np.zeros((0, width)), *(it.reshape(len(it), width) for it in parts)])

        return {
            **self.proof.columns(len(loop.starts), Trees.none(dynamics.action_count or 0, merges)),
            "attack.radius": np.array([self.attack_radius for _ in attacks], np.float64),
            "attack.failure": np.array([it.status for it in attacks], np.uint8),
            "attack.start": rows([it.trace.start[None] for it in attacks], len(loop.starts)),
            "attack.frame": rows([it.trace.frames for it in attacks], len(loop.sensor_scale)),
            "attack.disturbance": rows([it.trace.disturbances for it in attacks], len(dynamics.disturbances)),
            "attack.action": rows([it.actions for it in attacks], len(dynamics.actions)),
        }
