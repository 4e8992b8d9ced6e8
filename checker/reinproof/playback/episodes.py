"""One episode of a sample, played again with its attacker watched."""

from collections.abc import Callable, Mapping

import numpy as np

from reinproof.playback.scene import Scene, Script
from reinproof.playback.values import Playback
from reinproof_spec.arrays import Array, Booleans, Floats, States
from reinproof_spec.episodes.attacker import Adversary
from reinproof_spec.episodes.rollout import Rollouts
from reinproof_spec.episodes.streams import EpisodeNoise, Stream
from reinproof_spec.models import Model


def play_episode(
    rollouts: Rollouts,
    models: Mapping[str, Model],
    stream: Stream,
    index: int,
    attacker: Adversary | None,
    radius: float,
    failure: Callable[[float], str],
) -> Playback:
    """`failure` puts the episode's return into words, or raises if it is not the stored one."""
    indices, recorder = np.array([index]), _Recorder(attacker)
    total = float(rollouts.play_against(stream, indices, recorder)[0])
    noise = EpisodeNoise(rollouts.seed, stream, indices)
    script = Script(
        seed=noise.starts()[0],
        actions=recorder.actions,
        show=lambda step, _: recorder.frames[step],
        radius=radius,
        failure=failure(total),
        noise=noise,
    )
    return Scene(rollouts.spec, models).play(script)


class _Recorder:
    def __init__(self, attacker: Adversary | None) -> None:
        self._attacker = attacker
        self.frames: list[Floats] = []
        self.actions: list[Array] = []

    def perturb(self, observations: Array, states: States = None) -> Array:
        shown = self._attacker.perturb(observations, states) if self._attacker else observations
        self.frames.append(np.array(shown, np.float64).ravel())
        return shown

    def redirect(self, intended: Array) -> Array:
        return self._attacker.redirect(intended) if self._attacker else intended

    def watch(self, executed: Array) -> None:
        self.actions.append(executed[0].copy())
        if self._attacker:
            self._attacker.watch(executed)

    def keep(self, mask: Booleans) -> None:
        """A batch of one episode never drops any."""
