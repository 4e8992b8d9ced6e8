"""The stages around an ONNX file, as far as the file and the simulator show them.

Where two conventions fit, it stops and lists the options that say which.
"""

import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from gymnasium import spaces

from reinproof.commands.authoring.draft import Draft, Line, read_form
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Shape, State
from reinproof_spec.language.syntax import string_literal
from reinproof_spec.models import Model, load_model
from reinproof_spec.models.files import read_model
from reinproof_spec.simulators import SimulatorFacts
from reinproof_spec.simulators.spaces import FlatObservations, JointActions
from reinproof_verify.wording import counted

# ML-Agents puts constants first, and a sampled action before each of these.
_ACTION_OUTPUTS = ("deterministic_discrete_actions", "deterministic_continuous_actions", "action_dist_inputs")
_MASK = re.compile("mask|allowed|legal|valid|avail", re.IGNORECASE)
_PADDINGS = {"first": "as Gymnasium pads", "zeros": "as Stable-Baselines3 and ML-Agents pad"}


@dataclass(frozen=True)
class Hints:
    """What the user says of a model, in a spec's own words."""

    stages: Sequence[str] = ()
    inputs: Sequence[str] = ()  # each NAME=SOURCE
    output: str | None = None
    action: str | None = None


def infer_draft(
    path: Path, facts: SimulatorFacts, states: Sequence[State], hints: Hints
) -> tuple[Draft, Model]:
    try:
        graph = read_model(path)[0].graph
    except InputError as error:
        raise InputError(f"{path}: {error.message}") from None
    output = hints.output or next((it.name for it in graph.output if it.name in _ACTION_OUTPUTS), None)
    sources = _sources(graph, output, facts, states, hints.inputs)
    clauses = [Line(f"(output {string_literal(output)})")] if output else []
    clauses += [Line(f"(input {string_literal(name)} {it.form})", it.comment) for name, it in sources.items()]
    used = tuple(
        it for it in states if any(source.form == f"(state {it.name})" for source in sources.values())
    )
    draft = Draft(clauses=tuple(clauses), states=used)
    try:
        model = load_model(draft.network(path.name), path)
    except InputError as error:
        ways = {"(output ": "--output NAME", "(input ": "--input 'NAME=SOURCE'"}
        way_out = "".join(f". For init, that is {it}" for form, it in ways.items() if form in error.message)
        raise InputError(error.message + way_out) from None
    draft = replace(draft, after=_action_stages(model, facts, hints.action))
    for stage in hints.stages:
        read_form(stage)
    draft = replace(draft, before=tuple(map(Line, hints.stages)))
    try:
        draft.fit(model, facts)
    except InputError as error:
        raise _misfit(draft, model, facts, error) from None
    return draft, model


def _sources(
    graph: onnx.GraphProto,
    output: str | None,
    facts: SimulatorFacts,
    states: Sequence[State],
    given: Sequence[str],
) -> dict[str, Line]:
    """A source for each input that the output depends on, except the one that takes the observation."""
    sources = {}
    for option in given:
        name, separator, source = option.partition("=")
        if not separator:
            raise InputError(f"write the input {option!r} as NAME=SOURCE, such as 'mask=(constant 1)'")
        sources[name] = Line(source)
    outputs = {it.name: _shape(it) for it in graph.output}
    read = {name for node in graph.node if not _passes_through(node, outputs) for name in node.input}
    read -= {weight.name for weight in graph.initializer}
    inputs = {it.name: _shape(it) for it in graph.input if it.name in read}
    outputs.pop(output or graph.output[0].name, None)
    keys = {key: math.prod(shape) for key, shape in _keys(facts).items()}
    for position, (name, shape) in enumerate(inputs.items()):
        if name in sources:
            continue
        same_size = [key for key, size in keys.items() if size == math.prod(shape)]
        if name in keys:
            sources[name] = Line(f"(key {string_literal(name)})")
        elif len(inputs) > 1 and _MASK.search(name) and not isinstance(facts.action_space, spaces.Box):
            sources[name] = _mask_source(states, math.prod(shape))
        elif position and (following := _next_state(name, shape, outputs)):
            del outputs[following]
            sources[name] = Line(f"(memory {string_literal(following)})", "zeros when an episode starts")
        elif len(same_size) == 1 and math.prod(shape) != facts.observation_space.low.size:
            sources[name] = Line(f"(key {string_literal(same_size[0])})", "the only key of this size")
    return sources


def _keys(facts: SimulatorFacts) -> Mapping[str, Shape]:
    space = facts.observation_space
    return space.shapes if isinstance(space, FlatObservations) else {}


def _heads(facts: SimulatorFacts) -> Shape:
    """How many scores each discrete choice needs, or how many numbers a continuous action does."""
    space = facts.action_space
    return space.heads if isinstance(space, JointActions) else (spaces.flatdim(space),)


def _passes_through(node: onnx.NodeProto, outputs: Mapping[str, Shape]) -> bool:
    """RLlib and godot_rl copy an unused `state_ins` to `state_outs`."""
    return node.op_type == "Identity" and node.output[0] in outputs


def _shape(value: onnx.ValueInfoProto) -> Shape:
    return tuple(max(length.dim_value, 1) for length in value.type.tensor_type.shape.dim)


def _mask_source(states: Sequence[State], size: int) -> Line:
    for state in states:
        if _MASK.search(state.name) and math.prod(state.shape) == size:
            return Line(f"(state {state.name})", "the simulator's action mask")
    return Line("(constant 1)", "every action is allowed, since the simulator shows no mask")


def _next_state(name: str, shape: Shape, outputs: Mapping[str, Shape]) -> str | None:
    """The output that is named after a recurrent input, or else the first of a recurrent layer's shape."""
    if (named := re.sub(r"(?<![a-z])in(?=s?(?![a-z]))", "out", name)) in outputs:
        return named
    return next((it for it in outputs if len(shape) == 3 and outputs[it][-1:] == shape[-1:]), None)


def _action_stages(model: Model, facts: SimulatorFacts, kind: str | None) -> tuple[Line, ...]:
    space, size, stages = facts.action_space, math.prod(model.output_shape), []
    heads = _heads(facts)
    needed, outputs = sum(heads), model.probe()[1][:, :size]
    action = Line("(action argmax)", "the best-scoring action")
    if isinstance(space, spaces.Box) and size == 2 * needed:
        stages.append(Line(f"(slice 0 {needed})", "the mean, without the log of its deviation"))
        if not kind and space.is_bounded() and (np.abs([space.low, space.high]) != 1).any():
            raise InputError(
                f"{model.path}: the model gives a mean and a deviation, but not the mean's units. Pass "
                "--action rescaled for [-1, 1], which is RLlib's default, or else --action continuous"
            )
        size = needed
    if isinstance(space, spaces.Box):
        # An actor that ends in tanh, as SAC's and TD3's do, saturates at 1 on large inputs.
        if 0.9 < np.abs(outputs[:, :needed]).max() <= 1 + 1e-6 and space.is_bounded():
            action = Line("(action rescaled)", "from [-1, 1]; or continuous, for the action's own units")
        else:
            action = Line("(action continuous)", "or rescaled, for an output in [-1, 1]")
    elif heads == (2,) * size:
        needed = size
        is_probability = outputs.min() >= 0 and outputs.max() <= 1
        threshold, meaning = (0.5, "probability") if is_probability else (0, "logit")
        action = Line(f"(action threshold {threshold})", f"1 where the {meaning} is above this")
    if size != needed:
        raise InputError(
            f"{model.path}: the model's output has {counted(size, 'number')}, but the actions of "
            f"{facts.record.id} need {needed}. If the action is another output, name it with --output NAME"
        )
    return *stages, Line(f"(action {kind})") if kind else action


def _misfit(draft: Draft, model: Model, facts: SimulatorFacts, error: InputError) -> InputError:
    if draft.before:
        return InputError(f"{model.path}: {error.message}")
    shapes = (
        f"{model.path}: the model takes the shape {list(model.input_shape)}, but "
        f"{facts.record.id} observes the shape {list(facts.observation_space.shape)}"
    )
    choices = []
    for stages in _layouts(model, facts):
        with suppress(InputError):
            replace(draft, before=stages).fit(model, facts)
            words = shlex.join(word for stage in stages for word in ("--stage", stage.form))
            choices.append(f"{words}  # {', '.join(stage.comment for stage in stages)}")
    if choices:
        return InputError("\n".join([f"{shapes}. Say how the agent gets from one to the other:", *choices]))
    if _observed_size(model) == facts.observation_space.low.size:
        return InputError(f"{model.path}: {error.message}")
    return InputError(
        f"{shapes}. If it was trained with other settings of the environment, give them as --option KEY=VALUE"
    )


def _observed_size(model: Model) -> int:
    return sum(it.size for it in model.inputs if it.kind in (None, "key"))


def _layouts(model: Model, facts: SimulatorFacts) -> Iterator[tuple[Line, ...]]:
    """The usual ways from the observation to a model's input, whether or not they fit this one."""
    shape = facts.observation_space.shape
    size = _observed_size(model)
    transposes = [Line("(transpose [2, 0, 1])", "channels first"), Line("(transpose [1, 0])", "axes swapped")]
    if size == math.prod(shape):
        yield from ((it,) for it in transposes)
        if len(wanted := [length for length in model.input_shape if length > 1]) > 1:
            yield (Line(f"(reshape {wanted})", "the numbers stay in order"),)
        return
    with_actions = size % math.prod(shape) > 0
    frames = size // (math.prod(shape) + with_actions * sum(_heads(facts)))
    joins = {" with-actions" * with_actions: "a new first axis"}
    if not with_actions and (len(shape) > 1 or _keys(facts)):
        joins[" (along -1)"] = "joined on the last axis"
    is_flat = size in model.input_shape
    if len(shape) > 1 and not (with_actions or is_flat):
        joins[" (along 0)"] = "joined on the first axis"
    for join, meaning in joins.items():
        for pad, origin in _PADDINGS.items():
            history = Line(f"(history {frames} (pad {pad}){join})", f"{meaning}, {origin}")
            yield (history,)
            if not is_flat:
                yield history, transposes[0]
