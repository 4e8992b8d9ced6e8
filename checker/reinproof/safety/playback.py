"""The counterexample from one seed. No observation is stored, so they are simulated again."""

from collections.abc import Mapping, Sequence

import numpy as np

from reinproof.output.wording import listed
from reinproof.playback.scene import Scene, Script
from reinproof.playback.values import Playback
from reinproof_spec.arrays import Floats
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Spec
from reinproof_spec.models import Model
from reinproof_spec.perturbation import perturbed_frame
from reinproof_verify.safety.evidence import Counterexample


def choose_seed(broken: Sequence[int], seed: int | None) -> int:
    if seed is not None and seed not in broken:
        raise InputError(f"it holds no counterexample from seed {seed}, only from {listed(broken)}")
    return broken[0] if seed is None else seed


def play_path(
    spec: Spec,
    models: Mapping[str, Model],
    seed: int,
    path: Counterexample,
    caveat: str,
    others: tuple[int, ...],
) -> Playback:
    """A work unit."""
    scene = Scene(spec, models)
    receive = scene.policy.representable if scene.policy else np.asarray

    def show(step: int, clean: Floats) -> Floats:
        return perturbed_frame(clean, path.scales[step], path.offsets[step], scene.limits, receive)

    return scene.play(
        Script(
            seed=seed,
            actions=path.actions,
            show=show,
            radius=path.radius,
            failure=path.failure,
            remark=caveat if path.actions else "",
            other_seeds=others,
        )
    )
