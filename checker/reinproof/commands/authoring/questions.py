"""Chooses the strongest question that `check` should settle in about a minute on two cores.

The policy decides the kind of question and the size of the attack. The share of episodes that must succeed
depends on the sample's size alone, so a policy that fails is told so.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from reinproof.commands.authoring.study import Study
from reinproof.commands.authoring.tree_size import states_a_start
from reinproof.preflight.dry_run import DryRun
from reinproof_spec.arrays import Floats
from reinproof_spec.controller import Controller
from reinproof_spec.errors import InputError
from reinproof_spec.graph.nodes import Activation, Graph
from reinproof_spec.language.dynamics.shipped import shipped_equations
from reinproof_spec.language.spec import UNBOUNDED, History
from reinproof_spec.language.stages import find_stage
from reinproof_spec.unrolling import longest_unrolling

Kind = Literal["safety", "reward"]

_SECONDS = 20  # of one core, for the search or the sample alone; attacks and the verifier's replay add to it
_MOST_SECONDS = 240  # for the smallest sample, beyond which it covers only the first steps
_MOST_SENSORS_LISTED = 12

_MOST_NEURONS_FOR_SETS, _ALL_STARTS_SHARE = 256, 0.01
_LONG_RUN = 3_000

_TREE_SHARES = (0.01, 0.003, 0.001, 0.0003)
_SECONDS_A_BOUND, _SECONDS_A_NEURON = 2e-4, 1e-6
_SAFE_SHARE_OF_STARTS = {100: 0.9, 50: 0.8, 30: 0.7}  # each allows three starts to fail, at 99% confidence
_LEAVES, _LONGEST_SEARCH = 2_048, 10  # of a tree that covers only the first steps

_NOISE_SHARES = (0.003, 0.01, 0.03, 0.1)
_PROBABILITY_OF_EPISODES = {1000: 0.8, 300: 0.8, 100: 0.7, 30: 0.5}


@dataclass(frozen=True)
class EveryStart:
    horizon: int
    errors: Floats  # one for each sensor, or one for all


@dataclass(frozen=True)
class SampledStarts:
    horizon: int
    errors: Floats
    starts: int
    at_least: float


@dataclass(frozen=True)
class FirstSteps:
    horizon: int
    errors: Floats


@dataclass(frozen=True)
class Reward:
    horizon: int
    sigmas: Floats
    episodes: int
    at_least: float
    return_range: tuple[int, int] | None  # None for the probability of the outcome

    @property
    def budget(self) -> Floats:
        """A small sample has a wide confidence interval, so it gets a smaller attack."""
        return self.sigmas / (2 if self.episodes == max(_PROBABILITY_OF_EPISODES) else 4)


Question = EveryStart | SampledStarts | FirstSteps | Reward


def choose_question(study: Study, kind: Kind | None) -> Question:
    if kind != "reward" and not (kind is None and study.outcome.is_placeholder):
        graph = _graph_of_one_frame(study)
        if graph and (question := _every_start(study, graph) or _sampled_starts(study, graph)):
            return question
    if kind == "safety":
        return _least_safety(study)
    return _reward(study, sums_rewards=kind == "reward" or study.outcome.is_placeholder)


def _graph_of_one_frame(study: Study) -> Graph | None:
    """The policy, if it can be bounded and reads nothing but the latest real-valued observation."""
    policy = study.policy
    is_plain = not (policy.recurrent_stages or policy.states or find_stage(policy.declared, History))
    if is_plain and not policy.takes_integers and len(getattr(policy.decoder, "heads", ())) <= 1:
        with suppress(InputError):
            return Controller(policy).graph
    return None


def _every_start(study: Study, graph: Graph) -> EveryStart | None:
    """Of the shipped plants, only CartPole is proved from all of reset's starts in about a minute."""
    if not study.facts.record.id.startswith("CartPole-") or _neurons(graph) > _MOST_NEURONS_FOR_SETS:
        return None
    try:
        shipped_equations(study.environment)
    except (InputError, KeyError):
        return None
    # An unbounded proof costs less than a long horizon, but fails if the policy drifts slowly.
    if any(episode.terminated for episode in study.play(episodes=3, past_the_limit=_LONG_RUN).episodes):
        return None
    return EveryStart(UNBOUNDED, _errors(study, _ALL_STARTS_SHARE))


def _sampled_starts(study: Study, graph: Graph) -> SampledStarts | None:
    nominal = study.nominal
    if study.policy.decoder.choices is None or not (nominal.counted[0].is_whole and nominal.has_observations):
        return None
    # Without snapshots, each state is replayed from its seed.
    replays = nominal.mean_length / 2 if study.facts.obstacle_to_snapshots else 1
    seconds = replays * nominal.seconds_a_step + _SECONDS_A_BOUND + _SECONDS_A_NEURON * _neurons(graph)
    if min(_SAFE_SHARE_OF_STARTS) * nominal.mean_length * seconds > _SECONDS:
        return None
    for share in _TREE_SHARES:
        errors = _errors(study, share)
        cost = seconds * states_a_start(graph, nominal, np.broadcast_to(errors, graph.input_size))
        for starts, at_least in _SAFE_SHARE_OF_STARTS.items():
            if starts * cost <= _SECONDS:
                return SampledStarts(study.horizon, errors, starts, at_least)
    return None


def _least_safety(study: Study) -> SampledStarts | FirstSteps:
    """Safety was asked for, and no tree over whole episodes would finish under attack."""
    policy = study.policy
    if policy.decoder.choices is None:
        raise InputError(
            "certify-safety proves nothing from seeds for continuous actions; use --question reward"
        )
    longest = study.horizon
    try:
        if policy.recurrent_stages:
            longest = min(longest, longest_unrolling(policy))
        else:
            _ = Controller(policy).graph
    except InputError as error:
        raise InputError(f"{error}; use --question reward") from None
    if study.outcome.kind == "goal":  # of which the first steps say nothing
        if longest < study.horizon:
            raise InputError(
                "a recurrent policy cannot be unrolled as far as its goal; use --question reward"
            )
        return SampledStarts(study.horizon, np.zeros(1), *min(_SAFE_SHARE_OF_STARTS.items()))
    depth = min(round(math.log(_LEAVES, max(policy.decoder.choices, 2))), _LONGEST_SEARCH, longest)
    return FirstSteps(max(depth, 1), np.ones(1) if policy.takes_integers else _errors(study, _TREE_SHARES[0]))


def _reward(study: Study, *, sums_rewards: bool) -> Reward:
    nominal, horizon = study.nominal, study.horizon
    length = nominal.mean_length if nominal.counted[0].is_whole else horizon
    # The policy runs in batches, and so do the simulators that have array dynamics.
    seconds = nominal.seconds_a_step + nominal.policy_seconds / max(nominal.steps, 1) / 4
    seconds /= 10 if study.facts.has_array_dynamics else 1
    fewest = min(_PROBABILITY_OF_EPISODES)
    episodes = max([fewest, *(it for it in _PROBABILITY_OF_EPISODES if it * length * seconds <= _SECONDS)])
    if fewest * length * seconds > _MOST_SECONDS and study.outcome.kind == "unsafe":
        horizon = math.ceil(_MOST_SECONDS / 4 / fewest / seconds)
    sigmas, floor = _bearable_noise(study), study.facts.return_floor(horizon, 1.0)
    if floor is None or not sums_rewards:  # a guessed floor would void the bound
        return Reward(horizon, sigmas, episodes, _PROBABILITY_OF_EPISODES[episodes], None)
    low = math.floor(floor)
    high, by_chance = max(_ceiling(study, horizon), low + 1), _mean_return(study.random_play, horizon)
    # Halfway from random play to the policy, and clearly above random play however poor the policy is.
    at_least = by_chance + max((_mean_return(nominal, horizon) - by_chance) / 2, (high - by_chance) / 10)
    return Reward(horizon, sigmas, episodes, float(f"{at_least:.3g}"), (low, high))


def _mean_return(run: DryRun, horizon: int) -> float:
    """An episode that the time cut short is taken to go on as it began."""
    first = run.counted[0]
    if not first.is_whole:
        return horizon * float(np.mean(first.rewards))
    return float(np.mean([sum(episode.rewards[:horizon]) for episode in run.counted]))


def _bearable_noise(study: Study) -> Floats:
    """The largest of the noise levels that costs little of the return, or else the smallest."""
    bearable, *ladder = (_errors(study, share) for share in _NOISE_SHARES)
    clean = study.nominal.returns
    for sigmas in ladder if len(clean) >= 3 else ():
        noisy = study.play(sigmas).returns
        before = clean[: len(noisy)].mean()  # from the same seeds
        if noisy[: len(clean)].mean() < before - 0.03 * abs(before):
            break
        bearable = sigmas
    return bearable


def _errors(study: Study, share: float) -> Floats:
    """A share of each sensor's range, to one digit. Many sensors share one figure, of the finer ones."""
    spans = (study.nominal.high - study.nominal.low).ravel()
    typical = np.quantile(spans[spans > 0], 0.25, method="lower") if spans.any() else 1.0
    spans = np.where(spans > 0, spans, typical) if len(spans) <= _MOST_SENSORS_LISTED else np.array([typical])
    return np.array([float(f"{share * span:.1g}") for span in spans])


def _neurons(graph: Graph) -> int:
    return sum(node.size for node in graph.nodes if isinstance(node, Activation))


def _ceiling(study: Study, horizon: int) -> int:
    """From the best rewards seen. A return above it would be an error, never a wrong bound."""
    runs: tuple[DryRun, ...] = (study.nominal, study.random_play)
    episodes = [episode for run in runs for episode in run.episodes if episode.rewards]
    on_the_way = [
        reward for episode in episodes for reward in episode.rewards[: -1 if episode.terminated else None]
    ]
    step = math.ceil(max([0.0, *on_the_way]))
    return (horizon - 1) * step + math.ceil(max([step, *(episode.rewards[-1] for episode in episodes)]))
