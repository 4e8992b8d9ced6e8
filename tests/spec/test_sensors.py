import gymnasium
import pytest

from reinproof_spec.language.spec import Environment, Sensor
from reinproof_spec.sensors import sensors_of
from reinproof_spec.simulators import open_simulator
from tests.spec.simulators.declare import declare

NEEDS = {"Lunar": "Box2D", "Hopper": "mujoco", "Walker": "mujoco", "Half": "mujoco"}


@pytest.mark.parametrize(
    ("env_id", "index", "sensor"),
    [
        ("CartPole-v1", 2, Sensor("pole angle", "rad")),
        ("MountainCar-v0", 1, Sensor("velocity")),
        ("MountainCarContinuous-v0", 0, Sensor("position")),
        ("Pendulum-v1", 2, Sensor("angular velocity", "rad/s")),
        ("Acrobot-v1", 2, Sensor("cos angle 2")),
        ("LunarLander-v3", 4, Sensor("angle", "rad")),
        ("Hopper-v5", 5, Sensor("forward velocity", "m/s")),
        ("Walker2d-v5", 5, Sensor("left thigh angle", "rad")),
        ("HalfCheetah-v5", 16, Sensor("front foot angular velocity", "rad/s")),
    ],
)
def test_a_known_simulator_has_a_name_for_each_number(env_id, index, sensor):
    for prefix, module in NEEDS.items():
        if env_id.startswith(prefix):
            pytest.importorskip(module)
    (count,) = gymnasium.make(env_id).observation_space.shape
    assert sensors_of(Environment(env_id), count)[index] == sensor


@pytest.mark.parametrize("env_id", ["highway-fast-v0", "merge-v0", "roundabout-v0"])
def test_kinematics_follow_the_librarys_features(env_id):
    simulator = open_simulator(declare(env_id))
    observer = simulator.env.unwrapped.observation_type
    names = [sensor.name for sensor in sensors_of(declare(env_id), simulator.observation_space.low.size)]
    assert names[:10] == [f"{car} {feature}" for car in ("ego", "car 1") for feature in observer.features]
    assert observer.normalize


def test_kinematics_follow_the_specs_options():
    options = {"config.observation.features": ("x", "vy"), "config.observation.normalize": False}
    assert sensors_of(declare("highway-v0", options), 6)[5] == Sensor("car 2 vy", "m/s")
    image = declare("highway-v0", {"config.observation.type": "GrayscaleObservation"})
    assert sensors_of(image, 25)[3] == Sensor("sensor 3")


def test_the_specs_names_come_first_and_names_that_do_not_fit_are_not_used():
    own = (Sensor("gap", "m"), Sensor("speed"))
    assert sensors_of(Environment("MountainCar-v0", sensors=own), 2) == own
    assert sensors_of(Environment("Hopper-v5"), 12)[0] == Sensor("sensor 0")
