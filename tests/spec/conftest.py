import gymnasium
import pytest

from reinproof.workers import Workers


@pytest.fixture
def workers():
    with Workers(2) as pool:
        yield pool


def vouching(creator):
    def create():
        return creator()

    create.keeps_state_in_attributes = True
    return create


@pytest.fixture
def register(monkeypatch):
    """Registers an environment for one test, and gives its id."""

    def add(creator, *, vouch=False, **settings):
        if vouch:
            creator = vouching(creator)
        spec = gymnasium.envs.registration.EnvSpec("Temporary-v0", creator, **settings)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        return spec.id

    return add
