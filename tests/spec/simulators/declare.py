"""Declares environments the way a spec would."""

import tests.spec.simulators.toy  # noqa: F401
from reinproof_spec.language.spec import Constant, Environment, Option, SafetyQuery, State


def avoiding(unsafe):
    return SafetyQuery(unsafe, 10**6, (0,), 0.0, allows_termination=True)


NEVER = avoiding(Constant(False))
CRASHED = State("crashed", "Bool", (), "crashed")
POSITION = State("x", "Real", (), "position")
IMAGES = {
    "config.observation.type": "GrayscaleObservation",
    "config.observation.observation_shape": (64, 32),
    "config.observation.stack_size": 2,
    "config.observation.weights": (0.2989, 0.587, 0.114),
    "config.observation.scaling": 1.5,
}
FEW_CARS = {"config.vehicles_count": 3}
FREEWAY = {"difficulty": 1, "obs_type": "grayscale", "screen_size": 84}


def declare(env_id, options=None, *states):
    return Environment(env_id, tuple(Option(*item) for item in (options or {}).items()), states)
