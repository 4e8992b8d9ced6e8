"""Timeouts, stopped reruns and dying workers: what ends, and what is kept."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import reinproof
import reinproof.network.solver
from reinproof.commands import watchdog
from reinproof.search.schedule import Schedule
from testkit.projects import REWARD, SAFETY, WEAKENED

PATIENCE = 30  # seconds: far beyond any grace, and far short of a hang

# CartPole, until `fault` exists. Then each worker that steps it hangs or dies.
SIMULATOR = """
import os, pathlib, signal, time
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Frail(CartPoleEnv):
    def step(self, action):
        if os.path.exists("fault"):
            fault = pathlib.Path("fault").read_text()
            pathlib.Path("victim").write_text(str(os.getpid()))
            if fault == "hang":
                time.sleep(1000)
            if fault == "die once":
                os.remove("fault")
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)

gymnasium.register("Frail-v0", entry_point=Frail, max_episode_steps=60)
"""


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr(watchdog, "GRACE_SECONDS", 0.3)
    monkeypatch.setattr(watchdog, "_GRACE_AFTER_INTERRUPT", 0.3)


@pytest.fixture
def frail(project, keys):
    project.write("frail.py", SIMULATOR)
    for name, text in ("safety", SAFETY), ("reward", REWARD):
        project.write(f"{name}.rlspec", text.replace("CartPole-v1", "Frail-v0"))
    return {"imports": ["frail"], "workers": 1, "key": keys.private}


def spin(*_, **__):
    """A phase that never looks at the clock."""
    for _ in range(100_000):
        time.sleep(0.01)


def before_maximizing(monkeypatch, act):
    maximize = Schedule.maximize

    def act_first(self, *given, **named):
        act(self)
        maximize(self, *given, **named)

    monkeypatch.setattr(Schedule, "maximize", act_first)


def verifies(certificate, keys, **options):
    Path("fault").unlink(missing_ok=True)
    return reinproof.verify(certificate, keys.public, workers=1, **options).valid


def files(project):
    return sorted(path.name.partition(".json")[2] for path in project.folder.glob("*.cert.json*"))


def assert_all_work_ends():
    for thread in watchdog._abandoned:
        thread.join(PATIENCE)
    assert not watchdog.has_abandoned_work()


@pytest.mark.parametrize(
    ("phase", "verdict"),
    [
        ("reinproof.commands.checking.read_spec", "error"),
        ("reinproof_spec.models.load_model", "error"),
        ("reinproof.network.solver.require_one_meaning_in_cases", "unknown"),
        ("reinproof.network.solver.lower_bounds", "unknown"),
        ("reinproof.network.solver.encode_refutations", "unknown"),
    ],
)
def test_no_phase_outlasts_the_timeout_on_any_thread(project, keys, short_grace, monkeypatch, phase, verdict):
    options = {"networks": "sum.onnx", "key": keys.private}
    reinproof.check("sat.vnnlib", **options)  # for the imports
    with monkeypatch.context() as patch, reinproof.Checker(timeout=1, **options) as checker:
        patch.setattr(phase, spin)
        result = ThreadPoolExecutor(1).submit(checker.check, "unsat.vnnlib").result(PATIENCE)
    assert result.verdict == verdict
    if verdict == "error":
        assert "the run was stopped while" in result.message
    else:
        assert (result.was_stopped, result.claim.cause) == (True, "timeout")
        assert verifies(result.certificate, keys, networks="sum.onnx")
    assert_all_work_ends()


@pytest.mark.parametrize("spec", ["safety.rlspec", "reward.rlspec"])
def test_a_simulator_that_hangs_at_once_is_unknown_and_is_killed(project, frail, short_grace, spec):
    project.write("fault", "hang")
    victim, stop = project.folder / "victim", threading.Event()
    with reinproof.Checker(interrupted=stop, **frail) as checker:
        checking = ThreadPoolExecutor(1).submit(checker.check, spec)
        while not (checking.done() or (victim.exists() and victim.read_text())):
            time.sleep(0.02)
        stop.set()
        result = checking.result(PATIENCE)
        with pytest.raises(ProcessLookupError):
            os.kill(int(victim.read_text()), 0)
    assert (result.verdict, result.status, result.certificate) == ("unknown", 3, None)
    assert_all_work_ends()


def test_a_search_that_cannot_be_stopped_still_leaves_what_it_had_proved(
    project, keys, short_grace, monkeypatch
):
    stop = threading.Event()
    monkeypatch.setattr("reinproof.search.task._SECONDS_BETWEEN_KEEPS", 0)
    before_maximizing(monkeypatch, lambda _: stop.set() or spin())
    result = reinproof.check("safety.rlspec", key=keys.private, workers=1, interrupted=stop)
    assert (result.verdict, result.was_stopped, result.radius >= 0.001) == ("certified", True, True)
    assert verifies(result.certificate, keys)


def test_the_timeout_covers_the_baselines_verification(baselined, keys, short_grace, monkeypatch):
    monkeypatch.setattr("reinproof.commands.regression.baseline.audit", spin)
    (comparison,) = reinproof.regress("safety.rlspec", "baseline", keys.public, workers=1, timeout=0.5)
    assert (comparison.change, comparison.status, files(baselined)) == ("inconclusive", 3, [])
    assert comparison.result.seconds < PATIENCE
    assert_all_work_ends()


def test_stopped_reruns_lose_neither_a_finished_certificate_nor_a_stronger_one(project, keys, monkeypatch):
    def check(**options):
        return reinproof.check("safety.rlspec", key=keys.private, workers=1, **options)

    def read(suffix=""):
        return Path(f"safety.cert.json{suffix}").read_bytes()

    check()
    finished = read()
    for _ in range(2):
        empty = check(timeout=1e-9)
        assert (empty.verdict, reinproof.show(empty.certificate).contents.claim.radius) == ("unknown", None)
        assert (files(project), read(empty.stale.suffix)) == (["", ".stale"], finished)

    project.set_policy(WEAKENED)
    with monkeypatch.context() as patch:
        before_maximizing(patch, lambda _: stop.set())
        stop = threading.Event()
        assert check(interrupted=stop).was_stopped
    stronger = read()
    for _ in range(2):
        check(timeout=1e-9)
        assert (len(files(project)), read(".stale"), read(".stale.2")) == (3, finished, stronger)
    check()
    assert files(project) == [""]


@pytest.mark.parametrize(
    ("spec", "moment"), [("safety.rlspec", "steps"), ("reward.rlspec", "pilot episodes")]
)
def test_one_killed_worker_costs_nothing(project, frail, spec, moment):
    def kill_once(what, *_):
        if what.endswith(moment) and not armed:
            armed.append(project.write("fault", "die once"))

    armed = []
    unharmed = reinproof.check(spec, **frail).certificate.read_bytes()
    assert reinproof.check(spec, progress=kill_once, **frail).certificate.read_bytes() == unharmed
    assert Path("victim").exists()


def test_a_worker_that_keeps_dying_is_an_error_with_what_was_proved(project, frail, run, keys, monkeypatch):
    before_maximizing(monkeypatch, lambda _: project.write("fault", "die"))
    ran = run("check", "safety.rlspec", "--import", "frail", "--workers", 1, "--key", keys.private, "--json")
    (result,) = ran.objects
    assert (ran.status, result["verdict"], result["radius"] >= 0.001) == (2, "error", True)
    assert all(words in ran.err for words in ("signal 9", "tried 3 times", "is in safety.cert.json"))
    assert verifies(result["certificate"], keys, imports=["frail"])
