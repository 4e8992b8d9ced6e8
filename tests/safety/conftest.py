import pytest

from tests.safety.worlds import Desk


@pytest.fixture
def desk(tmp_path, keys):
    return Desk(tmp_path, keys)
