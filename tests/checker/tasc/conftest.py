from dataclasses import replace

import pytest

from reinproof_spec.episodes.clean import CleanRollouts
from tests.checker.tasc.worlds import Desk

_CLEAN_STEPS = 40


@pytest.fixture
def desk(tmp_path, keys, monkeypatch):
    """Its clean episodes are cut short, since they would take longer than the small searches tested here."""
    whole = CleanRollouts.of

    def brief(*arguments):
        rollouts = whole(*arguments)
        return replace(rollouts, most_steps=min(rollouts.most_steps, _CLEAN_STEPS))

    monkeypatch.setattr(CleanRollouts, "of", brief)
    return Desk(tmp_path, keys)
