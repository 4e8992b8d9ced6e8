"""A counterexample as named arrays, which NumPy loads with no pickle. docs/debugging.md lists them."""

import io
from collections.abc import Mapping
from typing import cast

import numpy as np

from reinproof.commands.replay.outputs import MARK
from reinproof.playback.values import Playback, Witness
from reinproof_spec.arrays import Array
from reinproof_spec.language.spec import NetworkQuery, Spec

_VERSION = 1


def arrays_of(found: Playback | Witness, spec: Spec | NetworkQuery) -> dict[str, Array]:
    values = vars(found) if isinstance(found, Witness) else _of_episode(found, cast(Spec, spec))
    return {name: np.asarray(it) for name, it in {MARK: _VERSION, **values}.items() if it is not None}


def as_npz(arrays: Mapping[str, Array]) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, allow_pickle=False, **arrays)
    return file.getvalue()


def _of_episode(playback: Playback, spec: Spec) -> dict[str, object]:
    return {
        "env_id": spec.environment.id,
        "seed": playback.seed,
        "start": list(playback.start.values()) or None,
        "start_sources": list(playback.start) or None,
        "observations": playback.observations,
        "perturbed": playback.perturbed,
        "noise": playback.noise,
        "actions": playback.actions,
        "displaced": playback.displaced,
        "changed": playback.changed,
        "disturbances": playback.disturbances if playback.disturbances.size else None,
        "rewards": playback.rewards,
        "terminated": playback.terminated,
        "radius": playback.radius,
        "failure": playback.failure,
        "sensor_names": [sensor.name for sensor in playback.sensors] or None,
        "sensor_units": [sensor.unit for sensor in playback.sensors] or None,
        **{f"state.{name}": values for name, values in playback.states.items()},
    }
