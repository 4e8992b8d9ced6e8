"""`declare-policy`: each stage, and the orders of stages that make a policy."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar, cast, get_args

from reinproof_spec.errors import InputError
from reinproof_spec.language import values
from reinproof_spec.language.clauses import Clauses
from reinproof_spec.language.declarations import read_declaration
from reinproof_spec.language.networks import read_network
from reinproof_spec.language.spec import (
    Action,
    ActionKind,
    ForKey,
    GaussianNoise,
    History,
    Median,
    Network,
    Normalize,
    Padding,
    RandomAction,
    Reshape,
    Scale,
    Slice,
    Stage,
    Transpose,
)
from reinproof_spec.language.syntax import Brackets, Form, quoted, suggestion
from reinproof_spec.limits import MAX_HISTORY, MAX_MEDIAN_DRAWS, MAX_STAGES, MAX_TENSOR_RANK, MAX_TENSOR_SIZE

Kind = TypeVar("Kind", bound=Stage)
_PADS: tuple[Padding, ...] = ("first", "zeros")


def find_stage(stages: Sequence[Stage], kind: type[Kind]) -> Kind | None:
    """The first stage of a kind. Only those that are plain functions can occur twice."""
    return next((stage for stage in stages if isinstance(stage, kind)), None)


def states_read_by(stage: Stage) -> list[str]:
    """The declared states that the stage takes from the simulator, which no attack changes."""
    if isinstance(stage, Network):
        return [source.name for source in stage.sources if source.kind == "state"]
    return [stage.mask] if isinstance(stage, Action) and stage.mask else []


def read_policy(form: Form, declarations: Sequence[Form]) -> tuple[Stage, ...]:
    """The stages, with each `declare-network` attached to the network that it names."""
    if len(form.items) > MAX_STAGES:
        raise form.error(f"this policy has more than the limit of {MAX_STAGES} stages")
    repeatable = ("scale", "normalize", "transpose", "reshape", "slice", "for-key", "network")
    once = [head for head in _READERS if head not in repeatable]
    clauses = Clauses(form, "declare-policy", form.items, once=once, many=repeatable)
    stages = [_READERS[item.head](item) for item in form.items if isinstance(item, Form)]
    clauses.form("network", 'NAME "FILE"')
    clauses.form("action", "argmax | continuous | rescaled")
    _check_ending(stages)
    _check_median(stages)
    _check_states(stages)
    is_old = form.document.format_version == 1
    stages = [
        replace(it, takes_any_shape=is_old, binds_keys=not is_old) if isinstance(it, Network) else it
        for it in stages
    ]
    return _attach(stages, declarations)


def _noise(form: Form) -> Stage:
    (node,) = form.take("SIGMA")
    sigma = values.per_sensor(node, "sigma") if isinstance(node, Brackets) else values.positive(node, "sigma")
    return GaussianNoise(sigma, place=form.place)


def _history(form: Form) -> Stage:
    if not form.items:
        raise form.error("write (history K (pad first)) or (history K (pad zeros))")
    frames = values.integer(form.items[0], "the history", 1, MAX_HISTORY)
    flags = [item for item in form.items[1:] if not isinstance(item, Form)]
    for flag in flags:
        values.keyword(flag, "with-actions", ("with-actions",))
    forms = (item for item in form.items[1:] if isinstance(item, Form))
    clauses = Clauses(form, "history", forms, once=("pad",), many=("along",))
    if form.document.format_version == 1 and "pad" not in clauses:
        return History(frames, bool(flags), place=form.place)
    if "pad" not in clauses:
        first, zeros = (f"(history {frames} (pad {it}){' with-actions' * bool(flags)})" for it in _PADS)
        raise form.error(
            f"say what fills the older frames when an episode starts: {first} repeats the first frame, as "
            f"Gymnasium and reinproof 0.1 do; {zeros} is what Stable-Baselines3 does, mostly with (along -1)"
        )
    along: dict[str | None, int] = {}
    for clause in clauses.every("along"):
        axis, *rest = clause.take("AXIS", optional='(key "KEY")')
        keyed = Clauses(clause, "along", rest, once=("key",))
        key = values.string(keyed.value("key", '"KEY"'), "the key") if rest else None
        if flags or key in along:
            raise clause.error(
                "with-actions gives flat frames a new axis" if flags else "this is given twice"
            )
        along[key] = values.integer(axis, "the axis", -MAX_TENSOR_RANK, MAX_TENSOR_RANK)
    pad = values.keyword(clauses.value("pad", "first | zeros"), "a kind of padding", _PADS)
    axes = tuple(sorted(along.items(), key=lambda pair: pair[0] or ""))
    return History(frames, bool(flags), pad, axes, place=form.place)


def _integers(form: Form, what: str, least: int, most: int) -> tuple[int, ...]:
    (node,) = form.take("[N, ...]")
    if not isinstance(node, Brackets) or not 0 < len(node.items) <= MAX_TENSOR_RANK:
        raise node.mismatch(f"a list in brackets of 1 to {MAX_TENSOR_RANK} whole numbers")
    return tuple(values.integer(item, what, least, most) for item in node.items)


def _transpose(form: Form) -> Stage:
    axes = _integers(form, "an axis", -MAX_TENSOR_RANK, MAX_TENSOR_RANK)
    order = tuple(axis + len(axes) * (axis < 0) for axis in axes)
    if sorted(order) != list(range(len(axes))):
        raise form.error(f"transpose must list each axis from 0 to {len(axes) - 1} once")
    return Transpose(order, place=form.place)


def _reshape(form: Form) -> Stage:
    shape = _integers(form, "a length", -1, MAX_TENSOR_SIZE)
    if 0 in shape or shape.count(-1) > 1:
        raise form.error("each length must be above 0, except that one may be -1")
    return Reshape(shape, place=form.place)


def _slice(form: Form) -> Stage:
    first, last = form.take("START", "STOP")
    start = values.integer(first, "START", 0, MAX_TENSOR_SIZE)
    return Slice(start, values.integer(last, "STOP", start + 1, MAX_TENSOR_SIZE), place=form.place)


def _for_key(form: Form) -> Stage:
    key, inner = form.take('"KEY"', "STAGE")
    allowed = ("scale", "normalize", "transpose", "reshape")
    if not (isinstance(inner, Form) and inner.head in allowed):
        raise inner.mismatch(f"one of the stages {', '.join(allowed)}")
    stage = cast("Scale | Normalize | Transpose | Reshape", _READERS[inner.head](inner))
    return ForKey(values.string(key, "the key"), stage, place=form.place)


def _scale(form: Form) -> Stage:
    factor = values.real(form.take("C")[0])
    if factor == 0:
        raise form.error("a scale of 0 hides the observation from the policy")
    return Scale(factor, place=form.place)


def _normalize(form: Form) -> Stage:
    mean_node, std_node, clip = form.take("MEAN", "STD", "CLIP")
    mean = tuple(values.real(node) for node in values.flat_list(mean_node))
    std = tuple(values.positive(node, "a standard deviation") for node in values.flat_list(std_node))
    if len(mean) != len(std) and 1 not in (len(mean), len(std)):
        raise std_node.error(f"MEAN has {len(mean)} numbers, but STD has {len(std)}")
    return Normalize(mean, std, values.positive(clip, "the clip"), place=form.place)


def _median(form: Form) -> Stage:
    (node,) = form.take("DRAWS")
    draws = values.integer(node, "the number of draws", 1, MAX_MEDIAN_DRAWS)
    if draws % 2 == 0:
        raise node.error(
            f"the bound is for the middle draw, so DRAWS must be odd: write (median {draws + 1})"
        )
    return Median(draws, place=form.place)


def _action(form: Form) -> Stage:
    first, *rest = form.take("KIND", optional="T | (mask STATE)")
    kind: ActionKind = values.keyword(first, "a kind of action", get_args(ActionKind))
    if kind == "threshold":
        return Action(kind, values.real(form.take("threshold", "T")[1]), place=form.place)
    clauses = Clauses(form, f"(action {kind})", rest, once=("mask",) * (kind == "argmax"))
    mask = values.name(clauses.value("mask", "STATE"), "the state's name") if rest else None
    return Action(kind, mask=mask, place=form.place)


def _random_action(form: Form) -> Stage:
    return RandomAction(values.probability(form.take("P")[0], "the probability"), place=form.place)


_READERS: dict[str, Callable[[Form], Stage]] = {
    "gaussian-noise": _noise,
    "history": _history,
    "scale": _scale,
    "normalize": _normalize,
    "transpose": _transpose,
    "reshape": _reshape,
    "slice": _slice,
    "for-key": _for_key,
    "network": read_network,
    "median": _median,
    "action": _action,
    "random-action": _random_action,
}


def _check_ending(stages: Sequence[Stage]) -> None:
    action: Action | None = None
    for stage in stages:
        if isinstance(stage, RandomAction):
            if action is None:
                raise InputError(
                    "random-action replaces a chosen action: put it after (action argmax)", stage.place
                )
            if action.mask:
                raise InputError("random-action could choose a masked action: drop one of them", stage.place)
            if not action.is_discrete:
                raise InputError(
                    "random-action is for discrete actions, so it needs (action argmax)", stage.place
                )
        elif action is not None:
            raise InputError(
                "only random-action may follow the action: move this stage before it", stage.place
            )
        elif isinstance(stage, Action):
            action = stage


def _check_states(stages: Sequence[Stage]) -> None:
    for at, stage in enumerate(stages):
        if states_read_by(stage) and find_stage(stages, Median):
            raise InputError("a policy with a median cannot read the simulator's states", stage.place)
        if states_read_by(stage) and find_stage(stages[at:], History):
            raise InputError("a network that reads a state must come after the history", stage.place)


def _check_median(stages: Sequence[Stage]) -> None:
    median = find_stage(stages, Median)
    if median is None:
        return
    before = stages[: stages.index(median)]
    noise = find_stage(before, GaussianNoise)
    if noise is None:
        raise InputError(
            "a median is taken over draws of noise: put (gaussian-noise SIGMA) before it", median.place
        )
    if history := find_stage(before[before.index(noise) :], History):
        raise InputError(
            "history between the noise and the median would keep past noise, which the attacker has seen: "
            "move it before gaussian-noise",
            history.place,
        )


def _attach(stages: Sequence[Stage], declarations: Sequence[Form]) -> tuple[Stage, ...]:
    networks: dict[str, Network] = {}
    for stage in stages:
        if isinstance(stage, Network) and networks.setdefault(stage.name, stage) is not stage:
            raise InputError(f"two networks are named {quoted(stage.name)}: rename one", stage.place)
    for form in declarations:
        declaration = read_declaration(form)
        network = networks.get(declaration.name)
        if network is None:
            hint = suggestion(declaration.name, networks)
            raise form.error(f"the policy has no network named {quoted(declaration.name)}{hint}")
        if network.declaration is not None:
            raise form.error(f"the network {quoted(network.name)} is declared twice")
        output = declaration.output.onnx_name or network.output
        if network.output is not None and output != network.output:
            raise InputError(
                f"this names another output than the policy's {quoted(network.output)}",
                declaration.output.place,
            )
        networks[network.name] = replace(network, declaration=declaration, output=output)
    return tuple(networks[stage.name] if isinstance(stage, Network) else stage for stage in stages)
