import pytest

from reinproof.workers import Workers, processes
from reinproof.workers.processes import LocalWorker


@pytest.fixture(autouse=True)
def own_processes(monkeypatch):
    """These tests are of the pool itself, so its processes are not recycled."""
    monkeypatch.setattr(processes, "LocalWorker", LocalWorker)


@pytest.fixture(scope="module")
def workers():
    with Workers(2) as pool:
        yield pool
