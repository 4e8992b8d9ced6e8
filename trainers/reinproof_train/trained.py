"""What training asks of its caller, and reports to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from reinproof_spec.language.spec import Spec
    from reinproof_spec.problem import Problem
    from reinproof_spec.simulators.adapters import AdapterFactory

Progress = Callable[[str, int, int], None]
"""Receives the phase's label, how much of it is done, and the total."""


@dataclass(frozen=True)
class SearchedStart:
    """What the checker found from one seed. A radius of 0 is one that it could not prove."""

    radius: float
    attack_radius: float | None
    attack_actions: tuple[int, ...]


class Examiner(Protocol):
    """What hardening needs of the checker, whose back ends the trainers cannot import."""

    @property
    def adapt(self) -> AdapterFactory:
        """Opens the simulator that `check` would step."""

    def load(self, spec: Spec) -> Problem:
        """The spec with its models, or the error with which `check` would refuse it."""

    def claimed_seeds(self, spec: Spec) -> Sequence[int]:
        """The listed or sampled seeds that the spec's claim is about."""

    def search(self, problem: Problem) -> list[SearchedStart]:
        """A short search from each of the problem's seeds, which depends on no clock."""


@dataclass(frozen=True)
class Trained:
    """A spec that is ready to check, its models, and figures from the last round of training.

    After hardening the figures compare the old policy with the new, and `remarks` put them into words.
    """

    spec: Path
    models: tuple[Path, ...]
    figures: dict[str, float]
    remarks: tuple[str, ...] = ()
