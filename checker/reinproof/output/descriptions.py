"""A spec, read back in plain words."""

from reinproof_spec.language.spec import (
    UNBOUNDED,
    Action,
    AllStarts,
    Environment,
    ForKey,
    GaussianNoise,
    History,
    Median,
    Network,
    NetworkQuery,
    Normalize,
    PerSensor,
    RandomAction,
    Reshape,
    RewardQuery,
    SafetyQuery,
    SampledStarts,
    Scale,
    Slice,
    Spec,
    Stage,
    Transpose,
)
from reinproof_spec.sensors import MOST_SENSORS_LISTED, sensors_of
from reinproof_verify.expressions import describe_expression
from reinproof_verify.expressions import describe_value as _value

_MOST_SEEDS_LISTED = 10
_ACTIONS = {
    "argmax": "takes the best-scoring action",
    "continuous": "clips the output to the action space",
    "rescaled": "maps the output from [-1, 1] to the action space",
}


def describe(spec: Spec | NetworkQuery) -> str:
    """The question that the spec asks, in a few sentences. The user's strings are not escaped."""
    if isinstance(spec, NetworkQuery):
        return (
            f"Does every allowed input of a network with {_count(spec.input_size, 'input')} and "
            f"{_count(spec.output_size, 'output')} keep the outputs from meeting the query's assertions "
            f"({_count(len(spec.cases), 'case')})?"
        )
    query = spec.query
    attack = _attack(spec, query.radius)
    unit = " times those errors" if spec.perturbation.errors else ""
    question = _safety(query, attack, unit) if isinstance(query, SafetyQuery) else _reward(query, attack)
    policy = ", then ".join(_stage(stage, spec.environment) for stage in spec.policy)
    return f"In {_environment(spec.environment)}, {question} The policy {policy}."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _environment(environment: Environment) -> str:
    options = ", ".join(f"{option.key} = {_value(option.value)}" for option in environment.options)
    return f"{environment.id} ({options})" if options else environment.id


def _per_sensor(environment: Environment, listed: PerSensor) -> str:
    if len(listed.values) > MOST_SENSORS_LISTED:
        return f"{_value(min(listed.values))} to {_value(max(listed.values))}, by sensor,"
    sensors = zip(sensors_of(environment, len(listed.values)), listed.values, strict=True)
    return f"[{', '.join(f'{it.name} {_value(number)} {it.unit}'.rstrip() for it, number in sensors)}]"


def _attack(spec: Spec, radius: float) -> str:
    attacker = spec.perturbation
    if radius == 0 and isinstance(spec.query, RewardQuery):
        return "there is no attack"
    if attacker.target == "action":
        return f"an attacker replaces up to {_count(int(radius), 'intended action')} in an episode"
    scope = "at each step" if attacker.scope == "per-step" else "over the whole episode"
    inside = ", inside the observation space" if attacker.clipped else ""
    size = _per_sensor(spec.environment, attacker.errors) if attacker.errors else _value(radius)
    return f"an attacker moves the observations by up to {size} in {attacker.norm} {scope}{inside}"


def _safety(query: SafetyQuery, attack: str, unit: str) -> str:
    starts, smoothing = query.starts, query.smoothing
    if isinstance(starts, AllStarts):
        origin = "every state that a reset can give" if starts.is_reset else "every start in the given box"
    elif isinstance(starts, SampledStarts):
        origin = f"a share of at least {_value(starts.at_least)} of all start states"
    elif len(starts) > _MOST_SEEDS_LISTED:
        origin = f"each of {len(starts):,} listed seeds"
    else:
        origin = f"seed{'s' * (len(starts) > 1)} {', '.join(map(str, starts))}"
    risk = f", except with probability {_value(smoothing.risk)}," if smoothing else ""
    duration = "ever" if query.horizon == UNBOUNDED else _count(query.horizon, "step")
    sentences = [
        f"does the policy stay safe{risk} for {duration} from {origin}, when {attack}?",
    ]
    if query.unsafe:
        sentences.append(f"Unsafe means: {describe_expression(query.unsafe)}.")
    if query.goal:
        sentences.append(f"Every run must reach the goal, and ends there: {describe_expression(query.goal)}.")
    else:
        sentences.append(f"An episode may {'' if query.allows_termination else 'not '}end early.")
    if query.search_up_to is not None:
        sentences.append(f"The largest safe radius is also sought, up to {_value(query.search_up_to)}{unit}.")
    if isinstance(starts, SampledStarts):
        sentences.append(_sampling(_count(starts.count, "sampled start"), starts.confidence))
    if smoothing:
        sentences.append(_sampling(f"{_count(smoothing.samples, 'sample')} a state", smoothing.confidence))
    return " ".join(sentences)


def _reward(query: RewardQuery, attack: str) -> str:
    steps = _count(query.horizon, "step")
    sampling = _sampling(_count(query.episodes, "episode"), query.confidence)
    if query.divergence != "exact":
        sampling += f" The bound comes from the {query.divergence} divergence."
    if query.event:
        predicate = describe_expression(query.event.predicate)
        return (
            f"is the probability at least {_value(query.at_least)} that {predicate} {query.event.kind} holds "
            f"in {steps}, when {attack}? {sampling}"
        )
    discount = f", discounted by {_value(query.discount)}," if query.discount != 1 else ""
    low, high = map(_value, query.return_range)
    return (
        f"is the mean return over {steps}{discount} at least {_value(query.at_least)}, when {attack}? "
        f"Every return is taken to lie between {low} and {high}. {sampling}"
    )


def _sampling(sample: str, confidence: float) -> str:
    return f"The answer rests on {sample}, with confidence {_value(confidence)}."


def _stage(stage: Stage, environment: Environment) -> str:
    match stage:
        case GaussianNoise(sigma=sigma):
            size = _per_sensor(environment, sigma) if isinstance(sigma, PerSensor) else _value(sigma)
            return f"adds Gaussian noise of sigma {size}"
        case History():
            padding = "the first frame" if stage.pad == "first" else "zeros"
            axes = "".join(
                f", joined on axis {axis}{'' if key is None else f' for {_value(key)}'}"
                for key, axis in stage.along
            )
            frames = _count(stage.frames, "frame") + " with their actions" * stage.with_actions
            return f"keeps the last {frames} (padded with {padding}{axes})"
        case Transpose():
            return f"puts the axes in the order {list(stage.axes)}"
        case Reshape():
            return f"reshapes to {list(stage.shape)}"
        case Slice():
            return f"keeps entries {stage.start} to {stage.stop - 1}"
        case ForKey():
            return f"{_stage(stage.stage, environment)} for {_value(stage.key)}"
        case Scale():
            return f"scales by {_value(stage.factor)}"
        case Normalize():
            return f"normalises and clips to {_value(stage.clip)}"
        case Network():
            return f"runs the network {stage.name}" + (
                f" (output {_value(stage.output)})" if stage.output else ""
            )
        case Median():
            return f"takes the median of {_count(stage.draws, 'draw')}"
        case Action():
            if stage.threshold is not None:
                return f"takes action 1 above {_value(stage.threshold)}, and else 0"
            return _ACTIONS[stage.kind] + (f" that {stage.mask} allows" if stage.mask else "")
        case RandomAction():
            return f"executes another action with probability {_value(stage.probability)}"
