"""Which specs can be hardened. `check` asks this too, so it imports nothing heavy."""

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Action, Median, Network, NetworkQuery, SafetyQuery, Spec
from reinproof_spec.language.stages import find_stage

_FROM_SCRATCH = "Train a new policy from a config (docs/training.md)"


def obstacle_to_hardening(spec: Spec | NetworkQuery) -> InputError | None:
    """The error that names what is in the way, if anything is."""
    if not isinstance(spec, Spec):
        return InputError(
            f"{spec.path}: a VNN-LIB query has no simulator to train in. Harden a certify-safety spec"
        )
    if not isinstance(spec.query, SafetyQuery):
        cause = f"hardening is for certify-safety, since a reward bound rests on noise. {_FROM_SCRATCH}"
        return InputError(cause, spec.query.place)
    if (action := find_stage(spec.policy, Action)) and not action.is_discrete:
        cause = f"hardening needs discrete actions, each of which it tries. {_FROM_SCRATCH}, by ddpg"
        return InputError(cause, action.place)
    if median := find_stage(spec.policy, Median):
        cause = "hardening needs a policy with no noise. Harden a copy of the spec without noise and median"
        return InputError(cause, median.place)
    for source in (it for stage in spec.policy if isinstance(stage, Network) for it in stage.sources):
        if source.kind == "memory":
            cause = (
                "hardening cannot train a network's memory. Retrain it with noisy observations in its own "
                "framework, or use a policy with (history K) in place of the memory"
            )
            return InputError(cause, source.place)
    if spec.backend != "tasc":
        cause = (
            "hardening plays episodes from seeds. Harden a copy of the spec with (seeds ...) and a finite "
            "horizon, then check this one with --network and the new model"
        )
        return InputError(cause, spec.query.place)
    return None
