import pytest

import reinproof
from tests.safety.worlds import Desk


@pytest.fixture(scope="session")
def safety_keys(tmp_path_factory):
    return reinproof.keygen(tmp_path_factory.mktemp("keys") / "key")


@pytest.fixture
def desk(tmp_path, safety_keys):
    return Desk(tmp_path, safety_keys)
