import gymnasium
import pytest

from reinproof_spec.workers import Workers


@pytest.fixture
def workers():
    with Workers(2) as pool:
        yield pool


@pytest.fixture
def register(monkeypatch):
    """Registers an environment for one test, and gives its id."""

    def add(creator, **settings):
        spec = gymnasium.envs.registration.EnvSpec("Temporary-v0", creator, **settings)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        return spec.id

    return add
