import pytest

from reinproof.workers import Workers


@pytest.fixture(scope="module")
def pinned():
    """Runs a function in a worker, since the library's bits depend on its numerics."""
    with Workers(1) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()
