"""Holds a policy, without its noise, to the actions of a recording (docs/format/reference.md)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.actions import ActionDecoder, ContinuousDecoder
from reinproof_spec.policy.pipeline import FreshNoise, Policy
from reinproof_spec.reference.replay import Replay

_AGENT_ERROR = 2e-5  # of a score in the agent's own arithmetic, beside float32's relative error
_GRID_STEPS = 2  # a continuous action's tolerance, in steps of the grid that the policy rounds to


@dataclass(frozen=True, eq=False)
class Decision:
    """One step: what the agent did, and what the policy does after the same observations and actions."""

    episode: int
    step: int
    recorded: Array
    chosen: Array
    agrees: bool
    outputs: Floats  # what reached the `action` stage


@dataclass(frozen=True)
class Comparison:
    """`steps` is how many the policy reproduces, or 0 if one constant action would reproduce them too."""

    steps: int
    fault: str = ""  # the first step that is not the simulator's, or else the first that is not the policy's


def compare(policy: FittedPolicy, replays: Sequence[Replay]) -> Comparison:
    def fault(episode: int, step: int, cause: str) -> Comparison:
        return Comparison(
            0, f"episode {episode} (seed {replays[episode].episode.seed}), step {step}: {cause}"
        )

    for number, replay in enumerate(replays):
        if replay.fault:
            return fault(number, len(replay.states), replay.fault)
    actions = []
    for it in decisions(policy, replays):
        if not it.agrees:
            recorded, chosen = (_shown(action, policy.decoder) for action in (it.recorded, it.chosen))
            cause = f"the agent took {recorded}, and the spec's policy takes {chosen}"
            return fault(it.episode, it.step, cause)
        actions.append(it.recorded.astype(np.float64))
    varies = bool(actions) and (np.ptp(actions, axis=0) > 2 * tolerance(policy.decoder)).any()
    return Comparison(len(actions) if varies else 0)


def decisions(policy: FittedPolicy, replays: Sequence[Replay]) -> Iterator[Decision]:
    """Every confirmed step, except a choice that a mask forces or rounding could change."""
    decoder, slack = policy.decoder, tolerance(policy.decoder)
    running = Policy(policy.without_noise(), FreshNoise(0), in_float64=True)

    def near_tie(outputs: Floats, error: float) -> Booleans:
        return decoder.near_tie(outputs, error + _AGENT_ERROR)

    for number, replay in enumerate(replays):
        running.restart()
        for step, states in enumerate(replay.states):
            outputs = running.outputs(replay.episode.observations[step : step + 1], near_tie, states)
            chosen, recorded = decoder.decide(outputs).ravel(), replay.episode.actions[step].ravel()
            fits = recorded.shape == chosen.shape
            agrees = fits and bool((np.abs(chosen - recorded) <= slack).all())
            if isinstance(decoder, ContinuousDecoder):
                yield Decision(number, step, recorded, chosen, agrees, outputs[0])
                running.execute(recorded[None] if fits else chosen[None])
                continue
            fits = fits and 0 <= recorded[0] < decoder.choices
            legal = policy.legal(policy.read_states(states, 1))
            is_forced = agrees and legal is not None and legal.sum() == len(decoder.heads)
            if not (fits and (is_forced or near_tie(outputs, 0)[0])):
                yield Decision(number, step, recorded, chosen, agrees, outputs[0])
            running.execute(recorded.astype(np.int64) if fits else chosen)


def tolerance(decoder: ActionDecoder) -> Floats | float:
    """How far each number of an action may be from the agent's."""
    if not isinstance(decoder, ContinuousDecoder):
        return 0.0
    return _GRID_STEPS * decoder.spacing * (decoder.high / 2 - decoder.low / 2 if decoder.rescaled else 1)


def _shown(action: Array, decoder: ActionDecoder) -> str:
    if not isinstance(decoder, ContinuousDecoder) and len(decoder.heads) > 1:
        action = np.array(np.unravel_index(action[0], decoder.heads))
    numbers = ", ".join(f"{number:.6g}" for number in action[:8]) + ", ..." * (len(action) > 8)
    return numbers if len(action) == 1 else f"[{numbers}]"
