import itertools
import sys

import gymnasium
import pytest

from reinproof_spec.errors import InputError, RunError
from reinproof_spec.executors import InProcess, StoppedError, worker_state
from reinproof_spec.simulators import inspect_simulator
from tests.spec.simulators.declare import declare


def test_map_is_ordered_lazy_and_can_be_stopped():
    items = itertools.count()
    assert list(itertools.islice(InProcess().map(lambda n: n * n, items), 4)) == [0, 1, 4, 9]
    assert next(items) <= 8
    with pytest.raises(StoppedError):
        next(InProcess().map(abs, [1], should_stop=lambda: True))


@pytest.mark.parametrize(
    ("error", "kind", "message"),
    [
        (InputError("as it was"), InputError, "^as it was$"),
        (KeyError("gear"), RunError, "KeyError: 'gear'"),
        (SystemExit(0), RunError, "SystemExit: 0"),
    ],
)
def test_errors_arrive_with_the_result_as_from_a_pool(error, kind, message):
    def fail():
        raise error

    future = InProcess().submit(fail)
    with pytest.raises(kind, match=message):
        future.result()


def test_a_cache_belongs_to_one_executor_and_holds_the_latest_of_each_slot():
    def kept(key):
        return worker_state().cache.get("slot", key, object)

    first, again, other, later = InProcess().map(kept, "aaba")
    assert first is again
    assert len({first, other, later, InProcess().submit(kept, "a").result(), kept("a"), kept("a")}) == 6


def test_imports_register_their_simulators(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "short_pole.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Short-v0', 'gymnasium.envs.classic_control:CartPoleEnv', max_episode_steps=7)"
    )
    try:
        executor = InProcess([tmp_path / "short_pole.py"])
        assert inspect_simulator(declare("Short-v0"), executor).time_limit == 7
    finally:
        del gymnasium.registry["Short-v0"], sys.modules["short_pole"]
    with pytest.raises(InputError, match=r"cannot import absent\.py"):
        InProcess(["absent.py"])
