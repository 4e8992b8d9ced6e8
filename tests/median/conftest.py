import pytest

import reinproof
from tests.median.worlds import Desk


@pytest.fixture(scope="session")
def median_keys(tmp_path_factory):
    return reinproof.keygen(tmp_path_factory.mktemp("keys") / "key")


@pytest.fixture
def desk(tmp_path, median_keys):
    """The walker sees its position, and steps off above 1."""
    desk = Desk(tmp_path, median_keys)
    desk.see([1.0])
    desk.move_above(1.0)
    return desk
