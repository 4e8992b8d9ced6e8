"""What an attacker learns about a black-box policy from a few episodes. Runs in a worker."""

from dataclasses import dataclass

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats, States
from reinproof_spec.episodes import Stream
from reinproof_spec.episodes.rollout import Rollouts
from reinproof_spec.language.spec import GaussianNoise, History
from reinproof_spec.language.stages import find_stage
from reinproof_spec.perturbation import for_each_sensor
from reinproof_spec.policy import Policy

_FRAMES_KEPT = 32
_PROBES = 4096
_LONGEST_LEAD_IN = 16
_NUMBERS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Survey:
    """`gaps` is best score less worst, at every step seen. `slopes` is the scores' mean Jacobian."""

    gaps: Floats
    slopes: Floats


class _Recorder:
    """Stands in for an attacker, and only records every gap, and a uniform sample of the frames."""

    def __init__(self, noiseless_policy: Policy) -> None:
        self._noiseless_policy, self._random = noiseless_policy, np.random.default_rng(0)
        self.gaps: list[Floats] = []
        self.frames: list[tuple[float, Array]] = []

    def perturb(self, observations: Array, states: States = None) -> Array:
        self.gaps.append(
            np.ptp(
                self._noiseless_policy.decoder.scores(
                    self._noiseless_policy.outputs(observations, states=states)
                ),
                axis=1,
            )
        )
        self.frames += [
            (self._random.random(), np.array(frame, np.float64).ravel()) for frame in observations
        ]
        self.frames = sorted(self.frames, key=lambda entry: entry[0])[:_FRAMES_KEPT]
        return observations

    def redirect(self, intended: Array) -> Array:
        return intended

    def watch(self, executed: Array) -> None:
        self._noiseless_policy.execute(executed)

    def keep(self, mask: Booleans) -> None:
        self._noiseless_policy.keep(mask)


def survey(rollouts: Rollouts, episodes: int, shape: tuple[int, int]) -> Survey:
    """Watch some pilot episodes. `shape` is that of the slopes."""
    recorder = _Recorder(rollouts.noiseless_policy(in_float64=False))
    rollouts.play_against(Stream.PILOT, np.arange(episodes), recorder)
    noise = rollouts.spec.policy[0]
    if not (recorder.frames and shape[1] and isinstance(noise, GaussianNoise)):
        return Survey(np.concatenate([np.zeros(1), *recorder.gaps]), np.zeros(shape))
    frames = np.array([frame for _, frame in recorder.frames])
    sigmas = for_each_sensor(noise.sigma, rollouts.policy.observation_shape)
    return Survey(np.concatenate(recorder.gaps), _slopes(rollouts, frames, sigmas))


def _slopes(rollouts: Rollouts, frames: Floats, sigmas: Floats) -> Floats:
    """Central differences as wide as the noise, which approximate the slope of the smoothed scores.

    The pushed frame fills the whole history, as a push that lasts would. Neighbouring coordinates share a
    probe where one each would cost more than a small share of the run.
    """
    size, query = frames.shape[1], rollouts.query
    groups = min(size, max(256, query.episodes * query.horizon // 100))
    group_of = np.arange(size) * groups // size

    # A first frame fills the window by itself, unless the policy sees actions or zeros there.
    history = find_stage(rollouts.spec.policy, History)
    lead_in = (
        min(history.frames, _LONGEST_LEAD_IN)
        if history and (history.with_actions or history.pad == "zeros")
        else 0
    )
    frames = frames[: max(1, _PROBES // (groups * (1 + lead_in)))]

    def scores(clean: Floats, pushed: Floats) -> Floats:
        noiseless_policy = rollouts.noiseless_policy(in_float64=False)
        # Ones make every action legal, so that each score has its own slope.
        states = {name: np.ones((len(clean), part.size)) for name, part in rollouts.policy.states.items()}
        if lead_in:
            noiseless_policy.execute(noiseless_policy.intend(clean, states))
        for _ in range(lead_in - 1):
            noiseless_policy.outputs(pushed, states=states)
        return noiseless_policy.decoder.scores(noiseless_policy.outputs(pushed, states=states))

    differences = []
    probes = np.arange(len(frames) * groups)
    for part in np.array_split(probes, min(len(probes), 1 + len(probes) * size // _NUMBERS_AT_ONCE)):
        clean, push = frames[part // groups], sigmas * (group_of == (part % groups)[:, None])
        differences.append(scores(clean, clean + push) - scores(clean, clean - push))
    mean = np.concatenate(differences).reshape(len(frames), groups, -1).mean(axis=0)
    widths = 2 * np.bincount(group_of, sigmas)
    return (mean / np.where(widths > 0, widths, np.inf)[:, None])[group_of].T.copy()
