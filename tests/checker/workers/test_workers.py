import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError
from pathlib import Path

import gymnasium
import pytest
from gymnasium.envs.registration import EnvSpec

from reinproof.workers import Workers
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.simulators import inspect_simulator
from tests.spec.simulators.declare import declare
from tests.spec.simulators.toy import Line

SIMULATOR = """
import gymnasium
from tests.spec.simulators.toy import Line

class Mine(Line):
    pass

gymnasium.register("Mine-v0", "{name}:Mine", max_episode_steps={limit})
"""


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it never happened")


def is_running(pid):
    try:
        os.kill(int(pid), 0)
        return sys.platform != "linux" or "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except (ProcessLookupError, FileNotFoundError):
        return False


def start_program(text, **variables):
    program = f"import os, sys, time\nfrom reinproof.workers import Workers\n{text}"
    return subprocess.Popen(
        [sys.executable, "-u", "-c", program],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | variables,
        start_new_session=True,
    )


def test_map_is_ordered_and_draws_only_a_few_items_ahead(workers):
    items = itertools.count()
    assert list(itertools.islice(workers.map(lambda item: item * item, items), 20)) == [
        n * n for n in range(20)
    ]
    assert next(items) <= 26


def test_nothing_starts_until_there_is_work():
    program = start_program("import threading\nwith Workers(2): print(threading.active_count())")
    assert program.communicate() == ("1\n", "")


def test_warming_starts_every_worker_and_work_is_shared(tmp_path, workers):
    def meet(name):
        (tmp_path / name).touch()
        while len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.01)
        return os.getpid()

    workers.warm()
    assert len(set(workers.map(meet, "ab"))) == 2


def test_a_pool_ends_its_processes_and_keeps_the_key_from_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLOUR", "teal")
    monkeypatch.setenv("REINPROOF_KEY", "secret")
    with Workers(1) as workers:
        pid, *seen = workers.submit(
            lambda: (os.getpid(), Path.cwd(), os.getenv("COLOUR"), os.getenv("REINPROOF_KEY"))
        ).result()
        assert is_running(pid)
    assert seen == [tmp_path, "teal", None]
    assert not is_running(pid)


def test_numerics_do_not_depend_on_the_parents_environment():
    text = """
def compute():
    import hashlib, numpy as np
    from numpy._core._multiarray_umath import __cpu_features__ as features
    x = np.random.default_rng(0).uniform(0.1, 1, (300, 300))
    parts = np.arctan(x), np.tan(x), np.power(x, x), np.exp(x), np.sin(x), x @ x, np.array(hash("a"))
    digest = hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()
    return digest, features.get("X86_V4", False), "torch" in sys.modules, os.environ["SDL_VIDEODRIVER"]
with Workers(1) as workers: print(*workers.submit(compute).result())
"""
    hostile = {
        "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4",
        "OPENBLAS_CORETYPE": "Nehalem",
        "OPENBLAS_NUM_THREADS": "2",
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-FMA,-AVX2",
        "PYTHONHASHSEED": "5",
        "SDL_VIDEODRIVER": "dummy",
    }
    programs = [start_program(text), start_program(text, **hostile)]
    plain, changed = (program.communicate()[0].split() for program in programs)
    assert plain == changed
    assert plain[1:] == ["False", "False", "offscreen"]


def test_what_a_worker_prints_goes_to_stderr():
    text = "with Workers(1) as w: w.submit(lambda: (print('python'), os.write(1, b'native'))).result()"
    assert start_program(text).communicate() == ("", "python\nnative")


def test_our_errors_pass_through_and_others_become_run_errors(workers):
    def fail(error):
        raise error

    with pytest.raises(InputError, match=r"^as it was$"):
        workers.submit(fail, InputError("as it was")).result()
    with pytest.raises(RunError, match="KeyError: 'gear'"):
        workers.submit(fail, KeyError("gear")).result()
    with pytest.raises(RunError, match="SystemExit: 3"):
        workers.submit(sys.exit, 3).result()


@pytest.mark.parametrize(
    ("death", "cause"),
    [(lambda: os._exit(7), "status 7"), (lambda: os.kill(os.getpid(), signal.SIGKILL), "signal 9.*memory")],
)
def test_a_dead_worker_is_an_error_and_is_replaced(death, cause):
    with Workers(1) as workers:
        with pytest.raises(RunError, match=f"a worker died.*{cause}"):
            workers.submit(death).result()
        assert workers.submit(abs, -1).result() == 1
        assert workers.submit(death).exception()
    with Workers(1) as workers:
        assert workers.submit(abs, -1).result() == 1


def test_leaving_kills_hung_work_and_cancels_the_rest(tmp_path):
    note = tmp_path / "pid"
    with Workers(1) as workers:
        hung = workers.submit(lambda: (note.write_text(str(os.getpid())), time.sleep(3600)))
        waiting = workers.submit(abs, 1)
        wait_until(lambda: note.exists() and note.read_text())
    assert not is_running(note.read_text())
    assert isinstance(hung.exception(), RunError)
    with pytest.raises(CancelledError):
        waiting.result()
    with pytest.raises(RunError, match="shut down"):
        workers.submit(abs, 1)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_workers_outlast_a_polite_signal_and_end_with_the_parent(stop):
    program = start_program(f"""
import signal
signal.signal({int(stop)}, lambda *_: None)
with Workers(1) as workers:
    starting = workers.submit(os.getpid)
    os.killpg(0, {int(stop)})
    os.kill(starting.result(), {int(stop)})
    print(starting.result(), workers.submit(os.getpid).result())
""")
    before, after = program.communicate()[0].split()
    assert before == after
    assert not is_running(after)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, a thread has to notice")
def test_a_worker_stuck_in_c_dies_with_a_parent_that_is_killed():
    program = start_program("""
import ctypes
hang = lambda: (print(os.getpid()), ctypes.PyDLL(None).sleep(3600))
with Workers(1) as workers: workers.submit(hang).result()
""")
    pid = int(program.stderr.readline())
    program.kill()
    program.communicate()
    wait_until(lambda: not is_running(pid))


@pytest.mark.parametrize("name", ["my_simulator", "my_simulator.py"])
def test_imports_are_found_in_the_current_folder_and_reloaded_when_edited(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for limit in (7, 12):
        Path("my_simulator.py").write_text(SIMULATOR.format(name="my_simulator", limit=limit))
        with Workers(1, [name]) as workers:
            assert inspect_simulator(declare("Mine-v0"), workers).time_limit == limit
    with Workers(1) as workers, pytest.raises(InputError, match=r"no environment is registered.*--import"):
        inspect_simulator(declare("Mine-v0"), workers)


def test_a_file_in_the_current_folder_cannot_stand_in_for_a_library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cloudpickle.py").write_text("raise SystemExit(9)")
    with Workers(1, ["json"]) as workers:
        assert workers.submit(abs, -2).result() == 2


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "No module named"), ("absent.py", "no such file"), ("broken.py", "ZeroDivision")],
)
def test_a_bad_import_is_named_every_time(name, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("broken.py").write_text("1 / 0")
    with Workers(1, [name]) as workers:
        for _ in range(2):
            with pytest.raises(InputError, match=f"cannot import {name}.*{cause}"):
                workers.submit(abs, 1).result()


def test_an_environment_defined_in_a_script_works_with_no_main_guard():
    program = start_program("""
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv
from reinproof_spec.simulators import check_conformance
class Mine(CartPoleEnv): pass
gymnasium.register("Mine-v0", Mine, max_episode_steps=9)
with Workers(1) as workers: print(check_conformance("Mine-v0", workers).facts.time_limit)
""")
    assert program.communicate() == ("9\n", "")


def test_a_registration_that_cannot_travel_says_what_to_do(workers, monkeypatch):
    env_id = "Locked-v0"
    monkeypatch.setitem(gymnasium.registry, env_id, EnvSpec(env_id, Line, kwargs={"lock": threading.Lock()}))
    with pytest.raises(InputError, match=r"cannot be sent to a worker.*--import"):
        inspect_simulator(declare(env_id), workers)


def test_no_workers_is_refused():
    with pytest.raises(InputError, match="at least 1"):
        Workers(0)
