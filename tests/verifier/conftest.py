import pytest

from reinproof_spec.workers import Workers
from tests.verifier.desk import Desk


@pytest.fixture(scope="session")
def desk(tmp_path_factory):
    with Workers(1) as workers:
        yield Desk(tmp_path_factory.mktemp("desk"), workers)
