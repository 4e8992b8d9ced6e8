"""The text of a starter spec. Its figures are first guesses, and its comments say what to decide."""

import os
from collections.abc import Sequence
from pathlib import Path

from reinproof.commands.authoring.draft import NETWORK_NAME, Line
from reinproof.commands.authoring.questions import EveryStart, FirstSteps, Question, Reward, SampledStarts
from reinproof.commands.authoring.study import Study
from reinproof_spec.arrays import Floats
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import State
from reinproof_spec.language.syntax import string_literal

_COMMENT_COLUMN = 52


def starter_text(study: Study, question: Question, path: Path) -> str:
    if isinstance(question, Reward):
        used = () if question.return_range else study.outcome.states
        body = [_environment(study, used), _policy(study, question.sigmas, path), _reward(study, question)]
    else:
        body = [
            _environment(study, study.outcome.states),
            _policy(study, None, path),
            _safety(study, question),
        ]
    head = ["; Try it with `reinproof lint`, then prove it with `reinproof check`.", "(spec-version <1.0>)"]
    return "\n\n".join("\n".join(section) for section in [head, *body]) + "\n"


def _noted(code: str, comment: str) -> str:
    return f"{code:<{_COMMENT_COLUMN - 1}} ; {comment}" if comment else code


def _by_sensor(sizes: Floats) -> str:
    return f"{sizes[0]:g}" if len(sizes) == 1 else f"[{', '.join(f'{size:g}' for size in sizes)}]"


def _query(head: str, clauses: list[Line]) -> list[str]:
    return [f"({head}", *(_noted(f"  {form}", comment) for form, comment in _closed(clauses))]


def _environment(study: Study, used: Sequence[State]) -> list[str]:
    space = study.facts.observation_space
    lines = [f"(declare-environment {string_literal(study.facts.record.id)}"]
    lines += [f"  {option}" for option in study.options]
    lines.append(f"  ; It observes {space.dtype} {list(space.shape)}. A predicate can read these states:")
    for state in study.states:
        form = f'(declare-state {state.name} {state.type} {list(state.shape)} "{state.source}")'
        lines.append(f"  {form}" if state in (*used, *study.draft.states) else f"  ; {form}")
    return [*lines, ")"]


def _policy(study: Study, sigmas: Floats | None, path: Path) -> list[str]:
    model, draft = study.model, study.draft
    file = Path(
        os.path.relpath(model.path.parent.resolve() / model.path.name, path.parent.resolve())
    ).as_posix()
    if "\\" in file:
        raise InputError(f"{model.path}: a spec reads a backslash as a folder separator; rename the file")
    lines = [_noted("(declare-policy", "the stages from observation to action")]
    if sigmas is not None:
        noise = f"  (gaussian-noise {_by_sensor(sigmas)})"
        lines.append(_noted(noise, "the bound is for the policy WITH this noise"))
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


def _safety(study: Study, question: EveryStart | SampledStarts | FirstSteps) -> list[str]:
    outcome = study.outcome
    horizon = Line(f"(horizon {question.horizon})", _extent(study, question.horizon))
    radius = Line(f"(radius {_by_sensor(question.errors)})", "the requirement: put your sensors' errors here")
    match question:
        case EveryStart():
            horizon = Line("(horizon unbounded)", "for ever")
            starts = [Line("(all-starts)", "every state that reset can give")]
            advice = ["To find the largest safe errors, add (search-up-to 10) and give check a --timeout."]
        case SampledStarts():
            starts = [
                Line(f"(sample-starts {question.starts})", "more can show a greater share"),
                Line("(confidence 0.99)"),
                Line(f"(at-least {question.at_least:g})", "the share of all starts that must hold"),
            ]
            advice = ["The search can grow exponentially with the radius, so raise that a little at a time."]
            if not question.errors.any():
                advice = ["A search under attack would not finish; `init --question reward` asks about one."]
        case FirstSteps():
            ceiling = 10 * question.errors[0] if len(question.errors) == 1 else 10
            starts = [
                Line("(seeds 0 1 2)", "the start states: reset(seed=...)"),
                Line(f"(search-up-to {ceiling:g})", "also find the largest safe radius"),
            ]
            advice = [
                "The search can grow exponentially with the horizon; --question reward has no such limit."
            ]
    ends = [Line("(allow-termination)", "an episode may also end safely")] * outcome.may_end
    return [
        *(f"; {line}" for line in outcome.comment),
        f"(declare-{outcome.kind} {outcome.predicate})",
        "",
        _noted("(declare-perturbation observation linf per-step)", "or l2; in the observation's own units"),
        "",
        *(f"; {line}" for line in advice),
        *_query("certify-safety", [horizon, *ends, *starts, radius]),
    ]


def _extent(study: Study, horizon: int) -> str:
    if horizon < study.horizon:
        return "ONLY the first steps, since whole episodes would take long"
    if study.facts.time_limit is None:
        return "steps; the simulator has no time limit"
    return "a whole episode" + "; lower it for a deadline" * (study.outcome.kind == "goal")


def _reward(study: Study, question: Reward) -> list[str]:
    outcome = study.outcome
    if question.return_range:
        low, high = question.return_range
        remarks: tuple[str, ...] = ()
        measure = Line(f"(return-range {low} {high})", "must hold every possible return")
    else:
        remarks = (
            *outcome.comment,
            "To bound the summed rewards instead, replace (return ...) by (return-range LOW HIGH). LOW must",
            "be a return that no episode, attacked or not, can fall below, which sampling cannot find.",
        )
        event = "eventually" if outcome.kind == "goal" else "never"
        measure = Line(f"(return ({event} {outcome.predicate}))")
    required = "mean return" if question.return_range else "probability"
    clauses = [
        Line(f"(horizon {question.horizon})", _extent(study, question.horizon)),
        measure,
        Line(f"(episodes {question.episodes})", "more give a tighter bound"),
        Line("(confidence 0.99)"),
        Line(f"(radius {_by_sensor(question.budget)})", "the attacker's budget for a whole episode"),
        Line(f"(at-least {question.at_least:g})", f"the requirement: put the {required} that you need here"),
    ]
    return [
        _noted("(declare-perturbation observation l2 per-episode)", "or l1; per-step needs more noise"),
        "",
        *(f"; {line}" for line in remarks),
        "; For the policy as it is, with no attack, delete gaussian-noise and write (radius 0).",
        *_query("certify-reward", clauses),
    ]
