"""The text of a starter spec. Its figures are first guesses, and each comment says what to decide."""

import math
import os
from pathlib import Path
from typing import NamedTuple

from reinproof.commands.authoring.draft import NETWORK_NAME, Line
from reinproof.commands.authoring.study import Study, share_of_range
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import State
from reinproof_spec.language.syntax import string_literal
from reinproof_spec.unrolling import longest_unrolling

_COMMENT_COLUMN = 52
_UNROLLED_STEPS = 3
_LEAVES = 2_048  # of a starter's whole tree, so that its search ends in moments
_LONGEST_SEARCH = 10
_SAMPLING_SECONDS = 30


class _Danger(NamedTuple):
    state: State
    predicate: str
    meaning: str


def starter_text(study: Study, path: Path) -> str:
    danger, floor, noise = _danger(study), study.facts.return_floor(study.horizon, 1.0), study.noise
    if noise is None:
        body = [_environment(study, danger.state), _policy(study, path), _safety(study, danger)]
    elif floor is None:
        # A guessed floor would void the bound, whereas an event's range is known.
        body = [_environment(study, danger.state), _policy(study, path)]
        body.append(_reward(study, noise, _event(danger), at_least=0.5))
    else:
        low = math.floor(floor)
        returns = f"  (return-range {low} {max(_ceiling(study), low + 1)})"
        halfway = float(f"{(low + study.nominal.returns.mean()) / 2:.3g}")
        body = [_environment(study, None), _policy(study, path)]
        body.append(_reward(study, noise, [_noted(returns, "must hold every possible return")], halfway))
    head = ["; Try it with `reinproof lint`, then prove it with `reinproof check`.", "(spec-version <1.0>)"]
    return "\n\n".join("\n".join(section) for section in [head, *body]) + "\n"


def _noted(code: str, comment: str) -> str:
    return f"{code:<{_COMMENT_COLUMN - 1}} ; {comment}" if comment else code


def _danger(study: Study) -> _Danger:
    states = {state.source: state for state in study.states}
    if (crashed := states.get("crashed")) and (crashed.type, crashed.shape) == ("Bool", ()):
        return _Danger(crashed, "crashed", "a collision")
    if study.facts.record.id in ("CartPole-v0", "CartPole-v1"):
        fallen = "(or (> (abs state[0]) 2.4) (> (abs state[2]) 0.2094))"
        return _Danger(states["state"], fallen, "the cart leaves the track, or the pole falls")
    return _Danger(
        states["observation"], "terminated", "the episode ends; if that is no failure, write your own"
    )


def _environment(study: Study, used: State | None) -> list[str]:
    space = study.facts.observation_space
    lines = [f"(declare-environment {string_literal(study.facts.record.id)}"]
    lines += [f"  {option}" for option in study.options]
    lines.append(f"  ; It observes {space.dtype} {list(space.shape)}. A predicate can read these states:")
    for state in study.states:
        form = f'(declare-state {state.name} {state.type} {list(state.shape)} "{state.source}")'
        lines.append(f"  {form}" if state in (used, *study.draft.states) else f"  ; {form}")
    return [*lines, ")"]


def _policy(study: Study, path: Path) -> list[str]:
    model, draft = study.model, study.draft
    file = Path(
        os.path.relpath(model.path.parent.resolve() / model.path.name, path.parent.resolve())
    ).as_posix()
    if "\\" in file:
        raise InputError(f"{model.path}: a spec reads a backslash as a folder separator; rename the file")
    lines = [_noted("(declare-policy", "the stages from observation to action")]
    if noise := study.noise:
        lines.append(_noted(f"  (gaussian-noise {noise:g})", "the bound is for the policy WITH this noise"))
    lines += [_noted(f"  {form}", comment) for form, comment in draft.before]
    if not draft.reference:
        lines.append("  ; Add any preprocessing that training used and the model lacks:")
        lines.append("  ; (scale 1/255), or (normalize [MEAN, ...] [STD, ...] 10)")
    shapes = f"{model.input_dtype} {list(model.input_shape)} -> {model.output_size}"
    network = [Line(f"  (network {NETWORK_NAME} {string_literal(file)}", shapes)]
    network = _closed([*network, *(Line(f"    {form}", comment) for form, comment in draft.clauses)])
    after = _closed([Line(f"  {form}", comment) for form, comment in draft.after])
    lines += [_noted(*line) for line in [*network, *after]]
    if draft.reference:
        reference = f"(declare-reference {string_literal(draft.reference)})"
        return [*lines, "", _noted(reference, "the agent's own actions, which the policy must reproduce")]
    return [
        *lines,
        '; To hold this policy to your agent, use reinproof.record and (declare-reference "FILE").',
    ]


def _closed(lines: list[Line]) -> list[Line]:
    return [*lines[:-1], Line(f"{lines[-1].form})", lines[-1].comment)]


def _safety(study: Study, danger: _Danger) -> list[str]:
    depth = round(math.log(_LEAVES, max(math.prod(study.model.output_shape), 2)))
    if study.model.memories:
        depth = min(depth, _UNROLLED_STEPS, longest_unrolling(study.draft.fit(study.model, study.facts)))
    horizon = max(1, min(depth, _LONGEST_SEARCH, study.horizon))
    return [
        f"; Unsafe: {danger.meaning}.",
        f"(declare-unsafe {danger.predicate})",
        "",
        _noted("(declare-perturbation observation linf per-step)", "or l2; in the observation's own units"),
        "",
        "(certify-safety",
        _noted(f"  (horizon {horizon})", "steps; the search can grow exponentially with it"),
        _noted("  (seeds 0 1 2)", "the start states: reset(seed=...)"),
        _noted("  (radius 0)", "the requirement: raise it to what you need"),
        _noted(
            f"  (search-up-to {share_of_range(study.nominal, 0.25):g}))",
            "also find the largest safe radius",
        ),
    ]


def _event(danger: _Danger) -> list[str]:
    return [
        "  ; To bound the summed rewards instead, write (return-range LOW HIGH). LOW must be a return",
        "  ; that no episode, attacked or not, can fall below, which sampling cannot find for you.",
        f"  ; Unsafe: {danger.meaning}.",
        f"  (return (never {danger.predicate}))",
    ]


def _reward(study: Study, noise: float, measure: list[str], at_least: float) -> list[str]:
    is_slow = 1_000 * study.horizon * study.nominal.seconds_a_step > _SAMPLING_SECONDS
    return [
        _noted("(declare-perturbation observation l2 per-episode)", "or l1"),
        "",
        "(certify-reward",
        f"  (horizon {study.horizon})",
        *measure,
        _noted(f"  (episodes {100 if is_slow else 1000})", "more give a tighter bound"),
        "  (confidence 0.99)",
        _noted(f"  (radius {noise / 2:g})", "the attacker's budget for a whole episode"),
        _noted(f"  (at-least {at_least:g}))", "the requirement on the mean return"),
    ]


def _ceiling(study: Study) -> int:
    """From the best rewards seen. A return above it would be an error, never a wrong bound."""
    episodes = [episode for episode in study.nominal.episodes if episode.rewards]
    on_the_way = [
        reward for episode in episodes for reward in episode.rewards[: -1 if episode.terminated else None]
    ]
    step = math.ceil(max([0.0, *on_the_way]))
    return (study.horizon - 1) * step + math.ceil(max([step, *(episode.rewards[-1] for episode in episodes)]))
