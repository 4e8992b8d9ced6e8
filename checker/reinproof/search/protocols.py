"""The three things that a back end gives the search: step a state, bound an action, attack a path.

`inputs` are always the whole policy's inputs with no attack, as a [batch, numbers] array.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

from reinproof.bounds import Region
from reinproof.search.scores import ScoreNetwork
from reinproof_spec.arrays import Array, Floats, Integers, States
from reinproof_spec.simulators import Request, Visit
from reinproof_verify.safety.evidence import Counterexample


class Stepper(Protocol):
    """Steps the simulator. A request is a seed and the actions since its reset, and decides its visit."""

    def submit(self, requests: Sequence[Request]) -> Future[list[Visit]]:
        """The visits, in the order of the requests."""

    def forget(self, requests: Sequence[Request]) -> None:
        """A hint that no child of these states will be asked for."""


class ActionBounder(Protocol):
    """Says what an attack can bring to the network that scores the actions. Proofs rest on `region` alone."""

    @property
    def scorer(self) -> ScoreNetwork:
        """The network that is bounded."""

    @property
    def is_full(self) -> bool:
        """Whether it has used up its memory, so that the forest must stop growing."""

    def gaps(self, inputs: Floats) -> Floats:
        """How far each action's score is below the best, with no attack."""

    def region(self, inputs: Floats, radii: Floats) -> Region:
        """A set that holds everything that an attack of each radius can bring to the scorer."""

    def first_guesses(self, inputs: Floats, actions: Integers, radii: Floats) -> Floats:
        """The inputs of the scorer from which PGD should start to look for each action."""


@dataclass(frozen=True)
class Trajectory:
    """For each step of a path, the action taken and what the policy is given with no attack."""

    actions: Integers
    observations: list[Array]
    inputs: Floats
    states: list[States]


@dataclass(frozen=True)
class AttackHints:
    """What the search has learnt about the steps of a path, each taken alone."""

    warm_starts: list[Floats | None]
    """For each step, an input of the scorer that is known to give its action, if there is one."""
    hardest_step: Callable[[float, float], float]
    """From a floor and a ceiling to the radius at which PGD forces every step, which may be infinite."""


class PathAttacker(Protocol):
    """Turns a path that ends in an unsafe state into a counterexample."""

    def unattacked_action(self, inputs: Floats) -> int:
        """The policy's action for a batch of one input."""

    def attack(
        self, path: Trajectory, hints: AttackHints, floor: float, ceiling: float
    ) -> Counterexample | None:
        """The smallest attack found that forces the path, between a radius known to be safe and a ceiling."""
