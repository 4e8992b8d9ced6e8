import pytest

from reinproof.workers import Workers


@pytest.fixture(scope="module")
def workers():
    with Workers(1) as pool:
        yield pool
