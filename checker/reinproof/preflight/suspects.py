"""Why a spec's policy is not its recorded agent: the usual slips are tried, and one that fits is named."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import permutations, product
from typing import Literal, cast

import numpy as np
from scipy.special import softmax

from reinproof_spec.errors import ReinproofError
from reinproof_spec.executors import Executor
from reinproof_spec.language.spec import (
    Action,
    History,
    Network,
    Normalize,
    Reshape,
    Scale,
    Spec,
    Stage,
    State,
    Transpose,
)
from reinproof_spec.language.stages import find_stage
from reinproof_spec.models import Model
from reinproof_spec.policy import FittedPolicy, fit_policy
from reinproof_spec.policy.actions import ContinuousDecoder
from reinproof_spec.problem import Problem
from reinproof_spec.reference.comparison import Decision, compare, decisions
from reinproof_spec.reference.recording import Recording
from reinproof_spec.reference.replay import Replay, replay_recording
from reinproof_spec.simulators import SimulatorFacts

Repair = tuple[str, Sequence[Stage]]  # the advice, and what takes one stage's place
_MOST_AXES = 4
_FEWEST_DRAWS = 30  # to judge whether actions look sampled


def likely_cause(
    policy: FittedPolicy, models: Mapping[str, Model], facts: SimulatorFacts, replays: Sequence[Replay]
) -> str:
    policy = policy.without_noise()
    stages = policy.declared
    for at, fitted in enumerate(policy.stages):
        for advice, substitutes in _repairs(fitted.declared, len(fitted.input_shape)):
            with suppress(ReinproofError):  # most repairs do not fit the shapes
                repaired = [*stages[:at], *substitutes, *stages[at + 1 :]]
                trial = fit_policy(repaired, models, facts.observation_space, facts.action_space)
                if compare(trial, replays).steps:
                    return _fitting(advice)
    found = list(decisions(policy, replays))
    share = f"{sum(not it.agrees for it in found):,} of {len(found):,} steps differ"
    if len(found) >= _FEWEST_DRAWS and _looks_sampled(policy, found):
        return f"{share}. Likely cause: the agent samples its actions. Record it in its deterministic mode"
    if find_stage(stages, Normalize):
        return f"{share}. Check that the model and the statistics in (normalize ...) are the agent's own"
    return (
        f"{share}. Likely cause: the agent normalises its observations, and the spec needs "
        "(normalize MEAN STD CLIP); or the model is not the agent's own"
    )


def missing_mask(
    problem: Problem, facts: SimulatorFacts, recording: Recording, workers: Executor
) -> str | None:
    """A mask that the spec does not declare takes another replay, in each of the usual places."""
    spec = cast(Spec, problem.spec)
    action = cast(Action, find_stage(spec.policy, Action))
    if action.kind != "argmax" or action.mask:
        return None
    masked = [replace(it, mask="legal_actions") if it is action else it for it in spec.policy]
    policy = fit_policy(masked, problem.models, facts.observation_space, facts.action_space)
    for source, kind in product(("action_masks", "info.action_mask"), ("Bool", "Real")):
        state = State("legal_actions", cast(Literal["Bool", "Real"], kind), (policy.decoder.size,), source)
        environment = replace(spec.environment, states=(*spec.environment.states, state))
        with suppress(ReinproofError):
            if not compare(policy, replay_recording(recording, environment, workers)).fault:
                form = f'(declare-state {state.name} {kind} {list(state.shape)} "{source}")'
                advice = f"Write {form} and (action argmax (mask {state.name}))"
                return _fitting(f"the agent masks its actions. {advice}")
    return None


def _fitting(advice: str) -> str:
    return f"Likely cause: {advice}. With that, every recorded step agrees"


def _repairs(stage: Stage, rank: int) -> Iterator[Repair]:
    orders = list(permutations(range(rank)))[1:] if rank <= _MOST_AXES else []
    match stage:
        case History():
            yield from _other_histories(stage)
        case Scale() | Normalize() | Transpose():
            yield f"the agent has no {type(stage).__name__.lower()} stage, so remove it", []
        case Network():
            yield "the scaling. Write (scale 1/255) before the network", [Scale(1 / 255), stage]
            yield "the scaling. Write (scale 255) before the network", [Scale(255), stage]
            for order in orders:
                advice = f"the order of the axes. Write (transpose {list(order)}) before the network"
                yield advice, [Transpose(order), stage]
        case Action(kind="continuous" | "rescaled"):
            kind = "continuous" if stage.kind == "rescaled" else "rescaled"
            yield f"the action's scaling. Write (action {kind})", [replace(stage, kind=kind)]  # type: ignore[arg-type]
    for order in orders if isinstance(stage, Transpose | Reshape) else ():
        name = type(stage).__name__.lower()
        yield (
            f"the order of the axes. Write (transpose {list(order)}) in place of the {name}",
            [Transpose(order)],
        )


def _other_histories(history: History) -> Iterator[Repair]:
    padded = replace(history, pad="zeros" if history.pad == "first" else "first")
    yield f"the padding. Write (pad {padded.pad}) in the history", [padded]
    for stage in () if history.with_actions else (history, padded):
        for axis in (-1, 0, None):
            along = "no (along ...)" if axis is None else f"(along {axis})"
            advice = (
                f"the axis on which frames are joined. Write (pad {stage.pad}) and {along} in the history"
            )
            yield advice, [replace(stage, along=() if axis is None else ((None, axis),))]


def _looks_sampled(policy: FittedPolicy, found: Sequence[Decision]) -> bool:
    """Whether the differences are noise about the policy's action, or as frequent as its softmax implies."""
    if any(it.recorded.shape != it.chosen.shape for it in found):
        return False
    recorded, chosen = (np.array([getattr(it, side) for it in found]) for side in ("recorded", "chosen"))
    if isinstance(policy.decoder, ContinuousDecoder):
        residuals = recorded - chosen
        return bool(abs((residuals[1:] * residuals[:-1]).sum()) < 0.25 * (residuals**2).sum())
    scores = np.array([it.outputs for it in found])
    if policy.decoder.heads != scores.shape[1:]:
        return False
    best = softmax(scores, axis=1).max(axis=1)
    is_as_often = abs((recorded == chosen).sum() - best.sum()) < 3 * np.sqrt((best * (1 - best)).sum())
    # Scores that are all but equal would make any other agent look like a sample of this one.
    return bool(is_as_often and best.mean() > 1 / scores.shape[1] + 0.15)
