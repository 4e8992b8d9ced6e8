"""A simulator that misbehaves gives an error that names the cause, on every path that runs one."""

import os
import random

import numpy as np
import pytest

from reinproof.search.explorer import AsyncExplorer
from reinproof.workers import Workers
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.simulators import Explorer, check_conformance, inspect_simulator, open_batch
from tests.spec.simulators.declare import NEVER, POSITION, declare
from tests.spec.simulators.toy import Line, PictureLine

FAULTS = {
    "raise": r"failed \(seed 5, step 2\): ArithmeticError: the gearbox fell out",
    "nan-observation": r"observation that is not finite \(seed 5, step 2\)",
    "inf-reward": r"the reward inf \(seed 5, step 2\)",
    "nan-state": "state x .* is NaN",
    "wrong-shape": r"of shape \[2\], where its space has \[1\]",
    "truncate": r"truncated its episode before the horizon \(seed 5, step 2\)",
}


def faulty(fault):
    return declare("toy/FaultyLine-v0", {"fault": fault, "at": 2, "from_seed": 5}, POSITION)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_tree(fault, workers):
    explorer = Explorer(faulty(fault), NEVER, workers)
    with pytest.raises(RunError, match=FAULTS[fault]):
        for depth in range(4):
            explorer.visit([(0, (1,) * depth), (5, (1,) * depth)])
    assert explorer.visit([(5, (2,))])[0].observation == [1]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_batch(fault):
    batch = open_batch(faulty(fault))
    batch.reset([0, 5])
    with pytest.raises(RunError, match=FAULTS[fault]):
        for _ in range(3):
            batch.step(np.array([1, 1]))


def test_a_simulator_that_ends_its_process():
    with Workers(1) as workers, pytest.raises(RunError, match="a worker died: it exited with status 7"):
        Explorer(faulty("exit"), NEVER, workers).visit([(5, (1, 1))])


def test_a_hung_simulator_cannot_defeat_a_timeout():
    with Workers(1) as workers:
        visits = AsyncExplorer(faulty("hang"), NEVER, workers).submit([(5, (1, 1))])
        with pytest.raises(TimeoutError):
            visits.result(timeout=0.1)
    assert visits.cancelled() or isinstance(visits.exception(), RunError)


def test_nor_can_one_that_hangs_at_once(monkeypatch):
    monkeypatch.setattr("reinproof_spec.simulators.facts._GRACE_SECONDS", 0.1)
    with Workers(1, ["math"]) as workers, pytest.raises(RunError, match="had not finished a short episode"):
        inspect_simulator(declare("toy/FaultyLine-v0", {"fault": "hang"}), workers, lambda: True)


class GlobalGenerator(Line):
    def reset(self, *, seed=None, options=None):
        random.seed(seed)
        return super().reset(seed=seed)

    def move(self, action):
        return random.random()


class Wearing(Line):
    def move(self, action):
        self.stride *= 0.99
        return super().move(action)


class ProcessBound(Line):
    def move(self, action):
        return os.getpid() / 1e7


class Rounding(PictureLine):
    def observe(self):
        return super().observe() + 0.5


@pytest.mark.parametrize(
    ("creator", "message"),
    [
        ("tests.spec.simulators.toy:UnseededLine", r"not reproducible.*seed 0, step 1\)"),
        (GlobalGenerator, "not reproducible.*self.np_random"),
        (Wearing, "not reproducible.*used before"),
        (Rounding, "of type float64, where its space has uint8"),
    ],
)
def test_inspection_finds_what_would_not_replay(creator, message, workers, register):
    with pytest.raises(RunError, match=message):
        inspect_simulator(declare(register(creator)), workers)


def test_inspection_compares_two_processes(register):
    # A new kind of worker starts cold, so each of the two takes one of the two jobs.
    with Workers(2, ["cmath"]) as workers, pytest.raises(RunError, match="in two processes"):
        inspect_simulator(declare(register(ProcessBound)), workers)


def test_blank_images_are_refused(workers):
    with pytest.raises(InputError, match="blank images"):
        inspect_simulator(declare("toy/PictureLine-v0", {"brightness": 0}), workers)


def test_conformance_passes_a_good_simulator(workers):
    report = check_conformance("toy/Line-v0", workers)
    assert (report.passed, str(report)) == (True, "The simulator conforms.")


def test_conformance_looks_further_than_inspection(workers):
    environment = declare("toy/FaultyLine-v0", {"fault": "raise", "at": 40, "from_seed": 2})
    inspect_simulator(environment, workers)
    report = check_conformance(environment, workers)
    assert not report.passed
    assert "gearbox" in str(report)


@pytest.mark.parametrize(
    ("env_id", "options", "remark"),
    [
        ("toy/OpaqueLine-v0", {}, "replay every node from its seed: it holds a c_double"),
        ("toy/Line-v0", {"wind": 0.1}, "draws random numbers in step"),
        ("Blackjack-v1", {}, "draws random numbers in step"),
        ("toy/FaultyLine-v0", {"fault": "truncate", "at": 30}, "truncated an episode at step 30"),
    ],
)
def test_conformance_remarks(env_id, options, remark, workers):
    report = check_conformance(declare(env_id, options), workers)
    assert report.passed
    assert [remark in each for each in report.remarks] == [True]
