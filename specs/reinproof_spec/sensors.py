"""The names and units of an observation's numbers. They are labels, and no claim rests on them."""

from reinproof_spec.language.spec import Environment, Sensor

MOST_SENSORS_LISTED = 32
"""A sentence gives only the range of a longer list."""

_Table = dict[str, str]  # from name to unit


def _walker(*joints: str) -> _Table:
    return {
        "height": "m",
        **{f"{part} angle": "rad" for part in ("torso", *joints)},
        "forward velocity": "m/s",
        "vertical velocity": "m/s",
        **{f"{part} angular velocity": "rad/s" for part in ("torso", *joints)},
    }


_LEG = ("thigh", "leg", "foot")
_CAR = {"position": "", "velocity": ""}
_LANDER = dict.fromkeys(
    ("x", "y", "x velocity", "y velocity", "angle", "angular velocity", "left leg", "right leg"), ""
) | {"angle": "rad"}
_KNOWN: dict[str, _Table] = {
    "CartPole": {
        "cart position": "m",
        "cart velocity": "m/s",
        "pole angle": "rad",
        "pole angular velocity": "rad/s",
    },
    "MountainCar": _CAR,
    "MountainCarContinuous": _CAR,
    "Pendulum": {"cos angle": "", "sin angle": "", "angular velocity": "rad/s"},
    "Acrobot": {
        **{f"{part} angle {joint}": "" for joint in (1, 2) for part in ("cos", "sin")},
        **{f"angular velocity {joint}": "rad/s" for joint in (1, 2)},
    },
    "LunarLander": _LANDER,
    "LunarLanderContinuous": _LANDER,
    "Hopper": _walker(*_LEG),
    "Walker2d": _walker(*(f"{side} {part}" for side in ("right", "left") for part in _LEG)),
    "HalfCheetah": _walker(
        *(f"{end} {part}" for end in ("back", "front") for part in ("thigh", "shin", "foot"))
    ),
}
_KINEMATIC_ROADS = ("highway", "highway-fast", "merge", "roundabout")
_KINEMATICS = {"presence": "", "x": "m", "y": "m", "vx": "m/s", "vy": "m/s"}


def sensors_of(environment: Environment, count: int) -> tuple[Sensor, ...]:
    """The `count` sensors of the flat observation: the spec's own, a known simulator's, or numbered ones."""
    family = environment.id.rpartition("-v")[0]
    table = _kinematics(environment, count) if family in _KINEMATIC_ROADS else _KNOWN.get(family, {})
    named = environment.sensors or tuple(Sensor(name, unit) for name, unit in table.items())
    return named if len(named) == count else tuple(Sensor(f"sensor {index}") for index in range(count))


def _kinematics(environment: Environment, count: int) -> _Table:
    """A row of features for each vehicle. They have no unit once the library has normalised them."""
    options = {option.key.removeprefix("config.observation."): option.value for option in environment.options}
    features = options.get("features", tuple(_KINEMATICS))
    if options.get("type", "Kinematics") != "Kinematics" or not (isinstance(features, tuple) and features):
        return {}
    units = {} if options.get("normalize", True) else _KINEMATICS
    return {
        f"{f'car {row}' if row else 'ego'} {feature}": units.get(str(feature), "")
        for row in range(count // len(features))
        for feature in features
    }
