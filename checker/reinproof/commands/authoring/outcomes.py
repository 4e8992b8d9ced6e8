"""What counts as failure or success in a simulator: known for some, and for others read from a dry run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from reinproof.preflight.dry_run import DryRun
from reinproof_spec.language.spec import State
from reinproof_spec.simulators import SimulatorFacts

_WALKERS = ("Ant", "Hopper", "Humanoid", "InvertedDoublePendulum", "InvertedPendulum", "Walker2d")
_GAME_OVER = State("game_over", "Bool", (), "game_over")
_DECIDE = "DECIDE whether that is so. If an episode can end both well and badly, name a state instead."


@dataclass(frozen=True)
class Outcome:
    kind: Literal["unsafe", "goal"]
    predicate: str
    comment: tuple[str, ...]
    states: tuple[State, ...] = ()  # those that the predicate reads
    may_end: bool = False  # whether an episode can also end early without failing
    is_placeholder: bool = False


def known_outcome(facts: SimulatorFacts, states: Sequence[State]) -> Outcome | None:
    found = {state.source: state for state in states}
    name = facts.record.id.rpartition("-v")[0]
    if (crashed := found.get("crashed")) and (crashed.type, crashed.shape) == ("Bool", ()):
        return Outcome("unsafe", "crashed", ("Unsafe: a collision.",), (crashed,), may_end=True)
    match name:
        case "CartPole":
            fallen = "(or (> (abs state[0]) 2.4) (> (abs state[2]) 0.2094))"
            comment = "Unsafe: the cart leaves the track, or the pole falls."
            return Outcome("unsafe", fallen, (comment,), (found["state"],))
        case "MountainCar" | "MountainCarContinuous":
            arrived = f"(>= state[0] {0.5 if name == 'MountainCar' else 0.45})"
            return Outcome("goal", arrived, ("The goal: the car reaches the flag.",), (found["state"],))
        case "Acrobot":
            return Outcome("goal", "terminated", ("The goal: the tip swings above the line.",))
        case "LunarLander" | "LunarLanderContinuous":
            lost, read = "(or game_over (>= (abs observation[0]) 1))", (_GAME_OVER, found["observation"])
            comment = "Unsafe: the lander's body hits the ground, or it flies off the screen."
            return Outcome("unsafe", lost, (comment,), read, may_end=True)
        case "BipedalWalker" | "BipedalWalkerHardcore":
            return Outcome("unsafe", "game_over", ("Unsafe: it falls.",), (_GAME_OVER,), may_end=True)
    if name in _WALKERS:
        return Outcome("unsafe", "terminated", ("Unsafe: it falls, which ends the episode.",))
    return None


def guessed_outcome(
    facts: SimulatorFacts, states: Sequence[State], nominal: DryRun, random_play: DryRun
) -> Outcome:
    """Termination is a goal if its reward beats a usual step's, or is no worse and steps cost something."""
    episodes = [it for it in (*nominal.episodes, *random_play.episodes) if it.rewards]
    lasts = [it.rewards[-1] for it in episodes if it.terminated]
    if not lasts:
        return _placeholder(facts, states, nominal)
    step = np.median([reward for it in episodes for reward in it.rewards[:-1]] or [0.0])
    bonus = np.median(lasts) - step
    if bonus > abs(step) or (step < 0 and bonus >= step):
        comment = "The goal: the episode ends. In a dry run, the rewards made an end look like success."
        other = "If it is a failure, change declare-goal to declare-unsafe, or eventually to never."
        return Outcome("goal", "terminated", (comment, _DECIDE, other))
    comment = "Unsafe: the episode ends. In a dry run, the rewards made an end look like failure."
    other = "If it is a success, change declare-unsafe to declare-goal, or never to eventually."
    return Outcome("unsafe", "terminated", (comment, _DECIDE, other))


def _placeholder(facts: SimulatorFacts, states: Sequence[State], nominal: DryRun) -> Outcome:
    """The coordinate that moved most, of those that the observation space lets go further."""
    observation = next(state for state in states if state.source == "observation")
    space, spans = facts.observation_space, nominal.high - nominal.low
    margins = np.where(spans > 0, spans / 2, np.maximum(np.abs(nominal.high), 1))
    low, high = nominal.low - margins, nominal.high + margins
    has_room = (space.low < low) | (high < space.high)
    comment = "DECIDE what is unsafe: no episode of a dry run ended, so this is only AN EXAMPLE."
    if observation.type == "Bool" or not has_room.any():
        return Outcome("unsafe", "terminated", (comment,), is_placeholder=True)
    index = tuple(map(int, np.unravel_index(np.where(has_room, spans, -1).argmax(), spans.shape)))
    element = f"observation{list(index) or ''}"
    outside = f"(or (< {element} {low[index]:.6g}) (> {element} {high[index]:.6g}))"
    remark = "It lies well outside the range that was seen with no attack."
    return Outcome("unsafe", outside, (comment, remark), (observation,), is_placeholder=True)
