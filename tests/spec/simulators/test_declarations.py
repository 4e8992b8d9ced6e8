"""Ids, options and states: what is accepted, and how the rest is refused."""

import runpy
import subprocess
import sys
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import pytest

from reinproof_spec.errors import InputError, Place
from reinproof_spec.language.spec import Environment, Option, State
from reinproof_spec.simulators import SimulatorRecord, inspect_simulator, open_simulator
from tests.spec.simulators.declare import FEW_CARS, declare
from tests.spec.simulators.toy import Line

HIGHWAY = "highway-fast-v0"


class Configurable(Line):
    def __init__(
        self, mode="easy", pace: Literal["time", "slow"] = "slow", map_file="", physics=None, **rest
    ):
        super().__init__(**rest)
        self.mode, self.physics = mode, physics
        self.library, self._secret, self.ragged = np, 1.0, [[1], [1, 2]]


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("CartPol-v1", {}, "did you mean 'CartPole-v1'"),
        ("CartPole", {}, "no environment is registered as 'CartPole'; did you mean 'CartPole-v1'"),
        ("Room-v0", {}, "as 'Room-v0'. If it is your own"),
        ("CartPole-v1", {"sutton_barto": True}, "did you mean 'sutton_barto_reward'"),
        ("CartPole-v1", {"sutton_barto_reward": 3}, "takes true or false, not a number"),
        ("CartPole-v1", {"sutton_barto_reward.on": True}, "no option 'sutton_barto_reward.on'"),
        ("CartPole-v1", {"max_episode_steps": 0}, "at least 1"),
        ("CartPole-v1", {"render_mode": "human"}, "cannot be 'human'"),
        ("toy/ContinuousLine-v0", {"strides": 1}, "did you mean 'stride'"),
        ("toy/ContinuousLine-v0", {"colour": 1}, "no option 'colour'"),
        (HIGHWAY, {"vehicles_count": 3}, "did you mean 'config.vehicles_count'"),
        (HIGHWAY, {"config.vehicle_count": 3}, "did you mean 'vehicles_count'"),
        (HIGHWAY, {"config.observation.normalise": False}, "did you mean 'normalize'"),
        (
            HIGHWAY,
            {"config.observation.features_range.vz": (0, 1)},
            "no option 'config.observation.features_r",
        ),
        (HIGHWAY, {"config.observation.features": ("x", "cosh")}, "did you mean 'cos_h'"),
        (HIGHWAY, {"config.observation.order": "sort"}, "did you mean 'sorted'"),
        (HIGHWAY, {"config.observation.stack_size": 4}, "no option 'config.observation.stack_size'"),
        (HIGHWAY, {"config.observation.type": "Grayscale"}, "did you mean 'GrayscaleObservation'"),
        (HIGHWAY, {"config.observation.type": "GrayscaleObservation"}, "observation_shape' is missing"),
        (HIGHWAY, {"config.observation.type": "AttributesObservation"}, "cannot be"),
        (HIGHWAY, {"config.observation": 3}, "is a group of options"),
        (HIGHWAY, {"config.action.target_speed": (1, 2)}, "did you mean 'target_speeds'"),
        (HIGHWAY, {"config.initial_lane_id.x": 1}, "no option"),
        (HIGHWAY, {"config.lanes_count": "3"}, "takes a number"),
        (HIGHWAY, {"config.policy_frequency": 6}, "nothing would ever move"),
        (HIGHWAY, {"config.policy_frequency": 0}, "must be above 0"),
        (HIGHWAY, {"config.manual_control": True}, "no option"),
        (HIGHWAY, {"config.lanes_count": 0}, "cannot open highway-fast-v0"),
        ("intersection-multi-agent-v0", {}, "only Box, Discrete"),
    ],
)
def test_bad_ids_and_options_are_refused(env_id, options, message):
    with pytest.raises(InputError, match=message):
        open_simulator(declare(env_id, options))


def test_an_error_points_at_the_option():
    option = Option("config.lane_count", 2, place=Place("a.rlspec", 4, 3))
    with pytest.raises(InputError, match=r"^a\.rlspec:4:3: "):
        open_simulator(Environment(HIGHWAY, (option,)))


def test_nothing_that_a_spec_names_is_imported(tmp_path, monkeypatch, register):
    (tmp_path / "canary.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    for environment in (
        declare("canary:CartPole-v1"),
        declare(HIGHWAY, {"config.other_vehicles_type": "canary.Vehicle"}),
        declare(register(Configurable), {"mode": "canary"}),
    ):
        with pytest.raises(InputError, match=r"names a module|cannot be 'canary"):
            open_simulator(environment)


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "../notes"},
        {"mode": "a.b"},
        {"mode": "a:b"},
        {"mode": "notes"},
        {"map_file": "anything"},
        {"physics.engine": ("fine", ("os.system",))},
    ],
)
def test_strings_that_could_name_files_or_code_are_refused(options, register, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes").touch()
    with pytest.raises(InputError, match="could name a file or code"):
        open_simulator(declare(register(Configurable), options))


def test_plain_words_literals_and_nested_options_reach_a_users_simulator(register):
    env_id = register(Configurable, kwargs={"physics": {"mass": 1.0, "drag": {"air": 0.1, "water": 2.0}}})
    options = {"mode": "very hard", "pace": "time", "physics.drag.air": 0.5, "stride": 2}
    core = open_simulator(declare(env_id, options)).env.unwrapped
    assert (core.mode, core.stride) == ("very hard", 2)
    assert core.physics == {"mass": 1.0, "drag": {"air": 0.5, "water": 2.0}}
    assert open_simulator(declare(env_id)).env.unwrapped.physics["drag"]["air"] == 0.1
    with pytest.raises(InputError, match="did you mean 'water'"):
        open_simulator(declare(env_id, {"physics.drag.watter": 1}))


def test_nested_highway_options_merge_over_the_defaults():
    options = {"config.observation.vehicles_count": 4, "config.action.lateral": False, **FEW_CARS}
    simulator = open_simulator(declare("exit-v0", options))
    assert simulator.reset(0).observation.shape == (4, 7)
    assert simulator.env.unwrapped.config["action"]["target_speeds"] == [18, 24, 30]
    assert simulator.action_space.n == 3


def test_other_observation_spaces_are_flattened():
    observation = open_simulator(declare("FrozenLake-v1", {"map_name": "8x8"})).reset(0).observation
    assert observation.tolist() == [1] + [0] * 63


def test_states_are_read_from_attributes_info_and_the_observation():
    states = (
        State("x", "Real", (), "position"),
        State("n", "Int", (), "steps"),
        State("fallen", "Bool", (), "info.fallen"),
        State("seen", "Real", (1,), "observation"),
        State("first", "Real", (), "observation.0"),
    )
    simulator = open_simulator(declare("toy/Line-v0", {"edge": 0.5}, *states))
    simulator.reset(0)
    state = {name: value.tolist() for name, value in simulator.step(2).state.items()}
    assert state == {"x": 1.0, "n": 1, "fallen": True, "seen": [1.0], "first": 1.0}


@pytest.mark.parametrize(
    ("kind", "shape", "source", "message"),
    [
        ("Real", (), "positon", "did you mean 'position'"),
        ("Real", (), "info.falen", "did you mean 'fallen'"),
        ("Real", (), "self.position", "leave out 'self.'"),
        ("Real", (), "_secret", "private"),
        ("Real", (), "position.__class__", "private"),
        ("Real", (), "observe", "is code"),
        ("Real", (), "library.pi", "is code"),
        ("Real", (), "mode", "is a str"),
        ("Real", (2,), "ragged", "differ in shape"),
        ("Real", (), "observation.1", "there is no '1'"),
        ("Real", (2,), "position", r"it is Real \[\], but is declared Real \[2\]"),
        ("Int", (), "position", "declared Int"),
        ("Bool", (), "steps", "declared Bool"),
        ("Real", (), "info.fallen", "it is Bool"),
    ],
)
def test_bad_states_are_refused(kind, shape, source, message, register):
    with pytest.raises(InputError, match=message):
        open_simulator(declare(register(Configurable), {}, State("s", kind, shape, source))).reset(0)


def test_the_record_is_resolved_json_with_no_path_of_this_machine(workers, register):
    env_id = register(Configurable, kwargs={"map_file": "/home/someone/track.csv", "edge": np.inf})
    record = inspect_simulator(declare(env_id, {"stride": 2}), workers).record
    assert msgspec.json.decode(msgspec.json.encode(record), type=SimulatorRecord) == record
    expected = {"map_file": "track.csv", "edge": "inf", "stride": 2, "mode": "easy"}
    assert record.configuration.items() >= expected.items()
    assert ", source " in record.version


def test_a_users_simulator_is_versioned_by_its_text_but_not_its_line_ends(tmp_path, register):
    def version_of(text, name):
        (tmp_path / name).write_bytes(text)
        simulator = open_simulator(declare(register(runpy.run_path(str(tmp_path / name))["Mine"])))
        return simulator.adapter.record(simulator.env).version

    text = b"from gymnasium.envs.classic_control import AcrobotEnv\nclass Mine(AcrobotEnv):\n def f(s): 1\n"
    clean = version_of(text, "a.py")
    assert version_of(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"), "b.py") == clean
    assert version_of(text.replace(b"1", b"2"), "c.py") != clean


def test_importing_the_record_loads_no_simulator():
    text = "import sys, reinproof_spec.simulators, reinproof.workers; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", text], text=True) == "False\n"
