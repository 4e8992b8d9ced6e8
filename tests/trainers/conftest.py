import pytest

from reinproof.workers import Workers


@pytest.fixture(scope="session")
def trainer_workers():
    with Workers(1) as workers:
        yield workers
