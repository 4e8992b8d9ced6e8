"""The short sentences that follow a claim, so that its one line is true on its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from reinproof_spec.language.dynamics.predicates import dynamics_of
from reinproof_spec.language.predicates import variables
from reinproof_spec.language.spec import (
    EQUATIONS_ID,
    Action,
    Expression,
    GaussianNoise,
    Network,
    RandomAction,
    Spec,
)
from reinproof_spec.limits import STEPS_WITHOUT_A_LIMIT
from reinproof_spec.sensors import MOST_SENSORS_LISTED, sensors_of
from reinproof_verify.assumptions import ONE_HOT, PIXELS, SEED
from reinproof_verify.expressions import describe_value, short_list

if TYPE_CHECKING:
    from reinproof_spec.simulators import SimulatorFacts
    from reinproof_verify.claim import Cause, Claim, Stated

_CAUSES: dict[Cause | None, str] = {
    None: "the certificate does not say why",
    "timeout": "the run was stopped, and more time may decide it",
    "effort": "the default effort was spent, and more time (--timeout) may decide it",
    "looseness": "the bounds are too loose even at the greatest effort",
    "size": "the proof reached its limit on size",
    "rounding": "the answer may depend on float32 rounding",
    "undefined": "on some inputs the bounds cannot rule out a division by 0 or an overflow in the network",
    "bracket": "the requirement lies in the narrow gap between a proof and an attack",
    "samples": "the sample is too small to tell, and a larger one may decide it",
    "noise": "the policy has too little noise for this radius, so no sample would prove it",
    "divergence": "this divergence is too loose, and (divergence exact) may decide it",
    "spread": "the median varies too much under the noise, and more samples or draws may decide it",
    "unprovable": "continuous actions cannot be proved safe by running a simulator",
}


def why_unknown(claim: Claim) -> str:
    return _CAUSES[claim.cause]


def line(sentences: Iterable[str]) -> str:
    """The sentences that are not empty, on one line whatever strings the spec holds."""
    return " ".join(" ".join(filter(None, sentences)).splitlines())


def simulator(spec: Spec, *predicates: Expression | None) -> str:
    """Names the simulator, its options, and where the predicates' states come from if their names do not."""
    environment = spec.environment
    if environment.id == EQUATIONS_ID:
        is_drawn = spec.backend != "reach" and dynamics_of(environment).disturbances
        drawn = ", with the disturbances that each seed draws, and not the worst" if is_drawn else ""
        return f"The simulator is {environment.id}{drawn}."
    options = [f"{option.key} = {describe_value(option.value)}" for option in environment.options]
    used = {variable.name for predicate in predicates if predicate for variable in variables(predicate)}
    sources = [
        f"{state.name} is its {describe_value(state.source)}"
        for state in environment.states
        if state.name in used and state.source not in (state.name, "")
    ]
    text = f"The simulator is {environment.id}"
    if options:
        text += f" ({short_list(options, ', ', 'option')})"
    return f"{text}; {short_list(sources, ', ', 'state')}." if sources else f"{text}."


def later_steps(spec: Spec, stated: Stated) -> str:
    """Empty if the horizon is the whole episode."""
    if (limit := _time_limit(stated)) is None:
        return "Later steps are not covered."
    return (
        f"Later steps, up to the limit of {limit:,}, are not covered." if limit > spec.query.horizon else ""
    )


def early_trials(spec: Spec, stated: Stated) -> str:
    """How much of the horizon goes unused, where an early end counts in the policy's favour."""
    steps = stated.evidence.get("clean.steps")
    if steps is None:
        return ""
    early = steps[steps < min(spec.query.horizon, _time_limit(stated) or STEPS_WITHOUT_A_LIMIT)]
    if not early.size:
        return ""
    return f"With no attack, {early.size} of {steps.size} trial episodes ended by step {early.max():,}."


def _time_limit(stated: Stated) -> int | None:
    limit = stated.simulator.configuration.get("max_episode_steps") if stated.simulator else None
    return limit if isinstance(limit, int) else None


def unpicked_seed(stated: Stated) -> str:
    return "The confidence assumes that the sample's seed was not picked for its result." * (
        SEED in stated.assumptions
    )


def units(spec: Spec, facts: SimulatorFacts) -> tuple[str, ...]:
    """An assumption, where a radius could be taken for a share of a pixel's range, or for an index."""
    space = facts.observation_space
    if spec.perturbation.target == "action" or spec.format_version == 1:
        return ()
    is_image = space.dtype == "uint8" and len(space.shape) > 1
    return (PIXELS,) * is_image + (ONE_HOT,) * getattr(space, "has_one_hot", False)


def policy_and_attacker(spec: Spec, stated: Stated) -> Iterator[str]:
    """The noise that must be deployed with the policy, and the limits that the attacker keeps to."""
    noises = [noise for stage in spec.policy if (noise := _noise(stage))]
    if noises:
        yield f"The policy must {' and '.join(noises)}, in a way that the attacker cannot foresee."
    yield from (unit for unit in (PIXELS, ONE_HOT) if unit in stated.assumptions)
    if spec.perturbation.clipped:
        yield "Attacked observations stay inside the observation space."
    if spec.query.radius or stated.claim.radius:
        yield from _out_of_reach(spec)


def _out_of_reach(spec: Spec) -> Iterator[str]:
    """What the policy relies on and the attacker cannot change. It may be all that keeps a run safe."""
    errors = spec.perturbation.errors.values if spec.perturbation.errors else ()
    sensors = zip(sensors_of(spec.environment, len(errors)), errors, strict=True)
    exact = [sensor.name for sensor, error in sensors if error == 0]
    if len(exact) > MOST_SENSORS_LISTED:
        exact = [f"{len(exact):,} of the {len(errors):,} sensors"]
    for stage in spec.policy:
        if isinstance(stage, Network) and spec.perturbation.target == "observation":
            exact += [f"the true {source.name}" for source in stage.sources if source.kind == "state"]
    if exact:
        yield f"The policy may rely on {short_list(exact, ', ', 'input')}, which no attack changes."
    for stage in spec.policy:
        if isinstance(stage, Action) and stage.mask:
            yield f"The policy's actions are limited by the mask {stage.mask}, which no attack changes."


def _noise(stage: object) -> str:
    match stage:
        case GaussianNoise(sigma=float(sigma) | int(sigma)):
            return f"add Gaussian noise of sigma {describe_value(sigma)}"
        case GaussianNoise():
            return "add the spec's Gaussian noise to each sensor"
        case RandomAction(probability=probability):
            return f"take another action with probability {describe_value(probability)}"
    return ""
