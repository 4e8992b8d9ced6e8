import pytest

from tests.checker.median.worlds import Desk


@pytest.fixture
def desk(tmp_path, keys):
    """The walker sees its position, and steps off above 1."""
    desk = Desk(tmp_path, keys)
    desk.see([1.0])
    desk.move_above(1.0)
    return desk
