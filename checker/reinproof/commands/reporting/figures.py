"""A claim's figures and facts, each under a name that says what it measures."""

from collections.abc import Callable
from functools import partial

from reinproof.backend import Unverified
from reinproof.output.wording import listed, measured
from reinproof_spec.language.dispatch import is_smoothed
from reinproof_spec.language.dynamics.predicates import dynamics_of
from reinproof_spec.language.spec import UNBOUNDED, AllStarts, RewardQuery, SampledStarts, Spec
from reinproof_verify.expressions import describe_value, short_list
from reinproof_verify.wording import attack_size, counted, percent, rounded_down, rounded_up


def figures_of(certificate: Unverified) -> dict[str, str]:
    claim, spec = certificate.contents.claim, certificate.spec
    if not isinstance(spec, Spec):
        return {}
    query, unit = spec.query, " \u00d7 errors" * bool(spec.perturbation.errors)
    sample = query if isinstance(query, RewardQuery) else query.starts
    is_sampled = isinstance(sample, RewardQuery | SampledStarts)
    as_written = partial(rounded_down, digits=17)
    share, required = (rounded_down, as_written) if isinstance(query, RewardQuery) else (percent, percent)
    figures: dict[str, tuple[float | None, Callable[[float], str]]] = {
        f"proved {measured(spec)}": (claim.bound, share),
        f"required {measured(spec)}": (getattr(sample, "at_least", None), required),
        "proved radius": (None if is_sampled else claim.radius, lambda it: rounded_down(it) + unit),
        "attack's radius": (claim.attack_radius, lambda it: rounded_up(it) + unit),
        "at radius" if is_sampled else "required radius": (query.radius, lambda it: as_written(it) + unit),
        "confidence": (claim.confidence, percent),
    }
    return {name: text(value) for name, (value, text) in figures.items() if value is not None}


def facts_of(certificate: Unverified) -> dict[str, str]:
    if not isinstance(spec := certificate.spec, Spec):
        return {}
    return {
        "Starts": _starts(spec),
        "Horizon": _horizon(spec),
        "Attacker": _attacker(spec),
        "With no attack": _clean_return(certificate),
        "The real agent": certificate.agent_comparison or "not compared",
    }


def subject_of(certificate: Unverified) -> tuple[str, object]:
    """A heading, and a key that two certificates share only if their figures can share a column."""
    if not isinstance(spec := certificate.spec, Spec):
        return "VNN-LIB queries", None
    what = measured(spec) if isinstance(spec.query, RewardQuery) else "safety"
    heading = f"{spec.environment.id}: {what}, against {_attacker(spec)}"
    return heading, (heading, spec.perturbation.errors)


def _horizon(spec: Spec) -> str:
    return "unbounded" if spec.query.horizon == UNBOUNDED else counted(spec.query.horizon, "step")


def _attacker(spec: Spec) -> str:
    attacker = spec.perturbation
    if isinstance(spec.query, RewardQuery) and not is_smoothed(attacker, spec.policy):
        return "no attack"
    if attacker.target == "action":
        return "changes to actions, counted per episode"
    errors = f", with the errors {attack_size(spec, 1, named=True)}" if attacker.errors else ""
    return (
        f"{'clipped ' * attacker.clipped}{attacker.norm} attacks {attacker.scope.replace('-', ' ')}{errors}"
    )


def _clean_return(certificate: Unverified) -> str:
    if not certificate.defines_return:
        return "the equations define no return"
    if (mean := certificate.clean_return) is None:
        return "the return was not recorded"
    return f"a mean return of {rounded_down(mean)}, over whole episodes from reset"


def _starts(spec: Spec) -> str:
    if isinstance(query := spec.query, RewardQuery):
        return f"those of {counted(query.episodes, 'sampled episode')}"
    if isinstance(starts := query.starts, SampledStarts):
        return f"{counted(starts.count, 'sampled start')}, which stand for all that reset can give"
    if not isinstance(starts, AllStarts):
        seeds = f"seed{'s' * (len(starts) > 1)} {listed(starts).strip('[]')}"
        return f"only {counted(len(starts), 'start')}, with the {seeds}"
    sides = zip(dynamics_of(spec.environment).names, starts.box.low, starts.box.high, strict=True)
    ranges = [
        f"{name} = {describe_value(low)}" if low == high else f"{name} in {describe_value((low, high))}"
        for name, low, high in sides
    ]
    return f"every state with {short_list(ranges, ', ', 'value')}"
