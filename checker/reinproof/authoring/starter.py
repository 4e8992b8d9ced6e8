"""The text of a starter spec. Its figures are first guesses, and each comment says what to decide."""

import math
import os
from pathlib import Path
from typing import Literal

import numpy as np

from reinproof.authoring.study import NETWORK_NAME, Study
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import State
from reinproof_spec.language.syntax import string_literal

_COMMENT_COLUMN = 52
_LEAVES = 2_048  # of a starter's whole tree, so that its search ends in moments
_LONGEST_SEARCH = 10
_SAMPLING_SECONDS = 30
_ACTION_COMMENTS = {
    "argmax": "the best-scoring action",
    "continuous": "clipped to the action space; an output in [-1, 1] wants rescaled",
    "rescaled": "mapped from [-1, 1]; an output in the action's own units wants continuous",
}
# The environment's name, the source of the state that the predicate reads, the predicate and its meaning.
_KNOWN_DANGERS = (
    (
        "CartPole",
        "state",
        "(or (> (abs state[0]) 2.4) (> (abs state[2]) 0.2094))",
        "off the track, or fallen",
    ),
    ("", "crashed", "crashed", "a collision"),
)


def starter_text(study: Study, path: Path, question: Literal["safety", "reward"] | None) -> str:
    if question == "safety" and study.obstacle_to_safety:
        raise InputError(f"{study.obstacle_to_safety}; ask about reward instead")
    is_safety = question != "reward" and not study.obstacle_to_safety
    floor = study.facts.return_floor(study.horizon, 1.0)
    # Sampling cannot find a floor, and a guessed one would void the bound, so without one we count safe episodes.
    danger = _danger(study) if is_safety or floor is None else None
    noise = _round_down(_typical_range(study) / 50)
    sections = [
        ["; Try it with `reinproof lint`, then prove it with `reinproof check`.", "(spec-version <1.0>)"],
        _environment(study, danger and danger[0]),
        _policy(study, path, None if is_safety else noise),
        _safety(study, danger) if is_safety and danger else _reward(study, noise, floor, danger),
    ]
    return "\n\n".join("\n".join(section) for section in sections) + "\n"


def _noted(code: str, comment: str) -> str:
    return f"{code:<{_COMMENT_COLUMN - 1}} ; {comment}"


def _round_down(value: float) -> float:
    """To one significant digit."""
    unit = 10.0 ** math.floor(math.log10(value))
    return float(f"{math.floor(value / unit) * unit:.1g}")


def _typical_range(study: Study) -> float:
    """How far the coordinates of the observation moved, leaning to the finer ones."""
    ranges = study.nominal.high - study.nominal.low
    return float(np.quantile(ranges[ranges > 0], 0.25, method="lower")) if ranges.any() else 1.0


def _danger(study: Study) -> tuple[State, str, str]:
    """The state that the unsafe set reads, its predicate and its meaning."""
    by_source = {state.source: state for state in study.states}
    for name, source, predicate, meaning in _KNOWN_DANGERS:
        state = by_source.get(source)
        if (
            state
            and study.facts.record.id.startswith(name)
            and (name or (state.type, state.shape) == ("Bool", ()))
        ):
            return state, predicate, meaning
    observation, low, high = by_source["observation"], study.nominal.low, study.nominal.high
    index = tuple(int(position) for position in np.unravel_index((high - low).argmax(), low.shape))
    element = f"observation{list(index) or ''}"
    margin = (high[index] - low[index]) / 4 or max(abs(high[index]), 1.0)
    predicate = f"(or (< {element} {low[index] - margin:.6g}) (> {element} {high[index] + margin:.6g}))"
    example = element if observation.type == "Bool" else predicate
    return observation, example, "AN EXAMPLE, outside the range seen with no attack: write your own"


def _environment(study: Study, used: State | None) -> list[str]:
    space = study.facts.observation_space
    lines = [f"(declare-environment {string_literal(study.facts.record.id)}"]
    lines += [f"  {option}" for option in study.options]
    lines.append(f"  ; It observes {space.dtype} {list(space.shape)}. A predicate can read these states:")
    for state in study.states:
        form = f'(declare-state {state.name} {state.type} {list(state.shape)} "{state.source}")'
        lines.append(f"  {form}" if state == used else f"  ; {form}")
    return [*lines, ")"]


def _policy(study: Study, path: Path, noise: float | None) -> list[str]:
    model = study.model
    file = Path(
        os.path.relpath(model.path.parent.resolve() / model.path.name, path.parent.resolve())
    ).as_posix()
    if "\\" in file:
        raise InputError(f"{model.path}: a spec reads a backslash as a folder separator; rename the file")
    lines = [_noted("(declare-policy", "the stages from observation to action")]
    if noise:
        lines.append(_noted(f"  (gaussian-noise {noise:g})", "the bound is for the policy WITH this noise"))
    if history := study.history:
        flag = " with-actions" * history.with_actions
        lines.append(
            _noted(f"  (history {history.frames}{flag})", "oldest first; inferred from the input's size")
        )
    lines.append("  ; Add any preprocessing that training used and the model lacks:")
    lines.append("  ; (scale 1/255), or (normalize [MEAN, ...] [STD, ...] 10)")
    shapes = f"{model.input_dtype} {list(model.input_shape)} -> {model.output_size}"
    lines.append(_noted(f"  (network {NETWORK_NAME} {string_literal(file)})", shapes))
    return [*lines, _noted(f"  (action {study.action.kind}))", _ACTION_COMMENTS[study.action.kind])]


def _safety(study: Study, danger: tuple[State, str, str]) -> list[str]:
    _, predicate, meaning = danger
    depth = round(math.log(_LEAVES, max(study.model.output_size, 2)))
    horizon = max(1, min(depth, _LONGEST_SEARCH, study.horizon))
    return [
        f"; Unsafe: {meaning}.",
        f"(declare-unsafe {predicate})",
        "",
        _noted("(declare-perturbation observation linf per-step)", "or l2; in the observation's own units"),
        "",
        "(certify-safety",
        _noted(f"  (horizon {horizon})", "steps; the search can grow exponentially with it"),
        _noted("  (seeds 0 1 2)", "the start states: reset(seed=...)"),
        _noted("  (radius 0)", "the requirement: raise it to what you need"),
        _noted(
            f"  (search-up-to {_round_down(_typical_range(study) / 4):g}))",
            "also find the largest safe radius",
        ),
    ]


def _reward(
    study: Study, noise: float, floor: float | None, danger: tuple[State, str, str] | None
) -> list[str]:
    nominal = study.nominal
    is_slow = 1_000 * study.horizon * nominal.seconds_a_step > _SAMPLING_SECONDS
    if floor is not None:
        low = math.floor(floor)
        at_least = f"{(low + nominal.returns.mean()) / 2:.3g}"
        measure = [
            _noted(
                f"  (return-range {low} {max(_ceiling(study), low + 1)})", "must hold every possible return"
            )
        ]
    elif danger:
        at_least = "0.5"
        measure = [
            "  ; To bound the summed rewards instead, write (return-range LOW HIGH). LOW must be a return",
            "  ; that no episode, attacked or not, can fall below, which sampling cannot find for you.",
            f"  ; Unsafe: {danger[2]}.",
            f"  (return (never {danger[1]}))",
        ]
    return [
        _noted("(declare-perturbation observation l2 per-episode)", "or l1"),
        "",
        "(certify-reward",
        f"  (horizon {study.horizon})",
        *measure,
        _noted(f"  (episodes {100 if is_slow else 1000})", "more give a tighter bound"),
        "  (confidence 0.99)",
        _noted(f"  (radius {noise / 2:g})", "the attacker's budget for a whole episode"),
        _noted(f"  (at-least {at_least}))", "the requirement on the mean return"),
    ]


def _ceiling(study: Study) -> int:
    """From the best rewards seen. A return above it would be an error, never a wrong bound."""
    episodes = [episode for episode in study.nominal.episodes if episode.rewards]
    on_the_way = [
        reward for episode in episodes for reward in episode.rewards[: -1 if episode.terminated else None]
    ]
    step = math.ceil(max([0.0, *on_the_way]))
    return (study.horizon - 1) * step + math.ceil(max([step, *(episode.rewards[-1] for episode in episodes)]))
