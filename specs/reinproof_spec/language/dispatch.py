"""Which back end's theorem covers a query, an attacker and a policy.

The checker and the verifier both rely on this: a back end may assume the conditions checked here.
"""

from collections.abc import Sequence

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import (
    Action,
    AllStarts,
    BackendName,
    GaussianNoise,
    History,
    Located,
    Median,
    Network,
    PerSensor,
    Perturbation,
    RandomAction,
    RewardQuery,
    SafetyQuery,
    SampledStarts,
    Stage,
)
from reinproof_spec.language.stages import find_stage, states_read_by


def choose_backend(
    query: SafetyQuery | RewardQuery, attacker: Perturbation, policy: Sequence[Stage]
) -> BackendName:
    """The back end, or an InputError with the reason and the nearest combination that works."""
    if noise := find_stage(policy, GaussianNoise):
        _check_sigmas(query, attacker, noise, policy)
    if isinstance(query, SafetyQuery):
        return _safety_backend(query, attacker, policy)
    if median := find_stage(policy, Median):
        raise _refusal(
            median,
            "a median sees each frame under several draws of noise, and certify-reward allows one",
            "drop it, or use certify-safety with (samples N) (confidence C) (risk BETA)",
        )
    _check_budget(attacker)
    if query.radius > 0 and not is_smoothed(attacker, policy):
        raise _missing_noise(attacker, policy)
    return "receps"


def is_smoothed(attacker: Perturbation, policy: Sequence[Stage]) -> bool:
    """Whether the policy has the noise that bounds this attacker. If not, a reward claim is for radius 0."""
    if attacker.target == "action":
        return isinstance(policy[-1], RandomAction)
    return isinstance(policy[0], GaussianNoise)


def _refusal(culprit: Located, reason: str, way_out: str) -> InputError:
    return InputError(f"{reason}: {way_out}", culprit.place)


def _check_sigmas(
    query: SafetyQuery | RewardQuery, attacker: Perturbation, noise: GaussianNoise, policy: Sequence[Stage]
) -> None:
    if not isinstance(noise.sigma, PerSensor):
        return
    if noise is not policy[0]:
        raise _refusal(noise, "a sigma for each sensor is in the observation's own units", "put it first")
    sigmas = noise.sigma.values
    if attacker.errors and len(attacker.errors.values) != len(sigmas):
        lengths = f"the radius lists {len(attacker.errors.values)} sensors, and the noise {len(sigmas)}"
        raise _refusal(attacker.errors, lengths, "give each a number for every sensor")
    if attacker.target == "action" or (isinstance(query, RewardQuery) and query.radius == 0):
        return
    for index, sigma in enumerate(sigmas):
        if sigma == 0 and (attacker.errors is None or attacker.errors.values[index]):
            raise _refusal(
                noise.sigma,
                f"sensor {index} (counting from 0) can be attacked, and has no noise to hide that",
                "give it a sigma above 0, or an error of 0 in (radius [...])",
            )


def _safety_backend(query: SafetyQuery, attacker: Perturbation, policy: Sequence[Stage]) -> BackendName:
    as_probability = (
        "bound the probability of staying safe with certify-reward and (return (never PREDICATE))"
    )
    noise, median = find_stage(policy, GaussianNoise), find_stage(policy, Median)
    if attacker.target == "action":
        raise _refusal(attacker, "certify-safety covers attacks on observations only", as_probability)
    if attacker.scope != "per-step" or attacker.norm not in ("linf", "l2"):
        norm = "linf" if attacker.norm in ("linf", "l0") and not noise else "l2"
        raise _refusal(
            attacker,
            "certify-safety bounds each step's perturbation, in linf or l2",
            f"write (declare-perturbation observation {norm} per-step)",
        )
    if random_action := find_stage(policy, RandomAction):
        raise _refusal(
            random_action, "under random-action every path is possible", f"drop it, or {as_probability}"
        )
    if isinstance(query.starts, AllStarts):
        if random := noise or median:
            raise _refusal(random, "(all-starts) needs a policy with no noise", "drop it, or use (seeds ...)")
        if history := find_stage(policy, History):
            raise _refusal(history, "(all-starts) needs a policy with no history", "use (seeds ...)")
        for stage in filter(states_read_by, policy):
            raise _refusal(
                stage, "(all-starts) needs a policy that reads only the observation", "use (seeds ...)"
            )
        return "reach"
    is_continuous = any(isinstance(stage, Action) and not stage.is_discrete for stage in policy)
    if noise and is_continuous:
        raise _refusal(
            noise,
            "certify-safety takes a policy with noise only if it has discrete actions",
            f"drop the noise, or {as_probability}",
        )
    if noise is None:
        if query.smoothing:
            raise _refusal(
                query,
                "samples and risk are for median smoothing, and this policy has no noise",
                "drop samples, confidence and risk, or put gaussian-noise and median around a network",
            )
        return "falsification" if is_continuous else "tasc"
    if median is None:
        raise _refusal(
            noise,
            "one draw of noise can lead to any action",
            f"drop the noise, add (median DRAWS) after the network, or {as_probability}",
        )
    _check_smoothing(query, attacker, policy[: policy.index(noise)])
    return "median-smoothing"


def _check_smoothing(query: SafetyQuery, attacker: Perturbation, before_noise: Sequence[Stage]) -> None:
    if attacker.norm != "l2":
        raise _refusal(
            attacker,
            "median smoothing certifies l2 only",
            "write (declare-perturbation observation l2 per-step)",
        )
    if network := find_stage(before_noise, Network):
        raise _refusal(
            network,
            "a network before the noise stretches a perturbation by an unknown amount",
            "move gaussian-noise before it",
        )
    if isinstance(query.starts, SampledStarts):
        raise _refusal(query, "sample-starts cannot be combined with median smoothing", "use (seeds ...)")
    if query.smoothing is None:
        raise _refusal(
            query,
            "a policy with a median is certified by sampling",
            "add (samples N) (confidence C) (risk BETA)",
        )


def _check_budget(attacker: Perturbation) -> None:
    if attacker.target == "action":
        if (attacker.norm, attacker.scope, attacker.clipped) != ("l0", "per-episode", False):
            raise _refusal(
                attacker,
                "an attack on actions is a count of the steps changed in an episode",
                "write (declare-perturbation action l0 per-episode)",
            )
    elif attacker.norm not in ("l2", "linf" if attacker.scope == "per-step" else "l1"):
        nearest = {"linf": "linf per-step", "l1": "l1 per-episode"}.get(attacker.norm, f"l2 {attacker.scope}")
        raise _refusal(
            attacker,
            "certify-reward bounds each step's perturbation in linf or l2, or the episode's in l2 or l1",
            f"write (declare-perturbation observation {nearest})",
        )


def _missing_noise(attacker: Perturbation, policy: Sequence[Stage]) -> InputError:
    unattacked = "or write (radius 0) for a claim with no attack"
    if attacker.target == "action":
        return _refusal(
            policy[-1],
            "a bound under attacks on actions needs randomised, discrete actions",
            f"end the policy with (action argmax) (random-action P), {unattacked}",
        )
    if noise := find_stage(policy, GaussianNoise):
        return _refusal(
            noise,
            "the bound needs noise added once to each frame, before any history or other stage",
            "make gaussian-noise the first stage, with sigma in the observation's own units",
        )
    return _refusal(
        policy[0],
        "a bound under attack is about a smoothed policy, and this one has no noise",
        f"begin the policy with (gaussian-noise SIGMA), {unattacked}",
    )
