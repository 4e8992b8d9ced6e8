import pytest

import reinproof


@pytest.fixture
def key(tmp_path):
    reinproof.keygen(tmp_path / "key")
    return tmp_path / "key"
