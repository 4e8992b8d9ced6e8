import gc
import os
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

import reinproof
from reinproof.workers import processes
from testkit.folders import REAL_DATA
from testkit.recycled_workers import RecycledWorker, SpareProcesses

# Test processes run side by side, one a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk the objects of all the libraries just imported
    gc.set_threshold(20_000)  # some tests build many small objects, and the default is 700


@pytest.fixture(scope="session")
def real_data():
    """Other people's policies and queries, which are not ours to publish."""
    folder = REAL_DATA
    if not folder.is_dir():
        pytest.skip("the third-party test data is absent")
    return folder


@pytest.fixture(scope="session", autouse=True)
def keep_away_from_the_users_key(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.delenv("REINPROOF_KEY", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def recycle_worker_processes():
    with closing(SpareProcesses()) as spares, pytest.MonkeyPatch.context() as patch:
        patch.setattr(processes, "LocalWorker", lambda: RecycledWorker(spares))
        yield


@pytest.fixture(scope="session", autouse=True)
def allow_for_a_busy_machine():
    """Only the watchdog's own tests should see work abandoned."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("reinproof.commands.watchdog.GRACE_SECONDS", 60)
        yield


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    return reinproof.keygen(tmp_path_factory.mktemp("keys") / "team.key")
