import pytest

from tests.checker.tasc.worlds import Desk


@pytest.fixture
def desk(tmp_path, keys):
    return Desk(tmp_path, keys)
