"""Makes a user's policy trainable, and chooses the settings that their config leaves open."""

import math
import statistics
from typing import cast

import numpy as np
import torch

from reinproof.bounds import Network
from reinproof_spec.controller import Controller
from reinproof_spec.errors import InputError
from reinproof_spec.graph import evaluate
from reinproof_spec.language import spec as language
from reinproof_spec.language.spec import Environment, SafetyQuery, Spec
from reinproof_spec.limits import STEPS_WITHOUT_A_LIMIT
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy import fit_policy
from reinproof_spec.problem import Problem
from reinproof_spec.simulators.adapters import AdapterFactory
from reinproof_spec.simulators.batch import open_batch
from reinproof_train.config import Harden
from reinproof_train.hardening.episodes import Arena
from reinproof_train.hardening.method import Plan
from reinproof_train.hardening.trials import VALIDATION, Trials
from reinproof_train.hardening.tunable import Reach, TunablePolicy
from reinproof_train.hardening.weights import Weights

_MOST_ACTIONS = 256
_STEPS_A_ROW = ((16, 2_000), (64, 30_000), (math.inf, 50_000))  # a round's steps, by the simulator's batch
_FEWEST_EPISODES, _MOST_EPISODES = 16, 1000
_LONGEST_LOOKAHEAD = 50
_BEYOND_REQUIREMENT, _BEYOND_PRESENT = 1.25, 3.0


def batch_size_of(environment: Environment, adapt: AdapterFactory) -> int:
    """A work unit. It also says how fast the simulator is, with no need of a clock."""
    return open_batch(environment, adapt).preferred_size


def arena_for(weights: Weights, trials: Trials) -> Arena:
    spec, facts = cast(Spec, weights.problem.spec), trials.facts
    query = cast(SafetyQuery, spec.query)

    def controller_of(problem: Problem) -> Controller:
        return Controller(
            fit_policy(spec.policy, problem.models, facts.observation_space, facts.action_space)
        )

    original = controller_of(weights.problem)
    _ = original.graph  # an operator that cannot be bounded is an error about the user's own file
    count = len(weights.original)
    place = next(stage.place for stage in spec.policy if isinstance(stage, language.Network))
    if not 2 <= original.action_count <= _MOST_ACTIONS:
        cause = f"hardening tries each action, so it needs 2 to {_MOST_ACTIONS}, and there are "
        raise InputError(f"{cause}{original.action_count:,}", spec.environment.place)
    if not count:
        cause = "there is nothing to train: no Gemm, MatMul or Conv reads weights that are stored in the file"
        raise InputError(f"{cause}. Export the model with constant folding", place)
    constant, marked = (controller_of(weights.load(values)) for values in TunablePolicy.marks(count))
    policy = TunablePolicy.of(constant, marked, count)
    if not _agrees(policy.network(torch.tensor(weights.original)), original):
        cause = "a layer's weights are also used in a way that hardening cannot follow"
        raise InputError(f"{cause}. Export the model with constant folding, and no shared weights", place)
    limits = FrameLimits.of(spec.perturbation, facts.observation_space)
    reach = Reach(controller_of(weights.problem), spec.perturbation.norm, limits)  # with no graph to send
    most_steps = facts.time_limit or STEPS_WITHOUT_A_LIMIT
    return Arena(spec.environment, query, trials.examiner.adapt, policy, reach, most_steps, trials.batch_size)


def _agrees(network: Network, controller: Controller) -> bool:
    inputs, decoder = np.random.default_rng(0).random((16, controller.input_size)), controller.decoder
    expected = evaluate(controller.graph, inputs) @ decoder.encode(np.arange(decoder.choices)).T
    found = network(torch.tensor(inputs, dtype=torch.float32)).numpy()
    is_finite = np.isfinite(expected)
    tolerance = 1e-3 * np.abs(expected[is_finite]).max(initial=0)
    return bool((np.abs(found - expected)[is_finite] <= tolerance).all())


def plan_for(settings: Harden, problem: Problem, trials: Trials) -> Plan:
    query = cast(SafetyQuery, cast(Spec, problem.spec).query)
    steps = settings.steps or next(steps for size, steps in _STEPS_A_ROW if trials.batch_size <= size)
    length = max(1.0, float(trials.play(problem, trials.seeds(VALIDATION, _FEWEST_EPISODES))[1].mean()))
    episodes = min(max(round(steps / 4 / length), _FEWEST_EPISODES), _MOST_EPISODES)
    lookahead = query.horizon if query.goal else min(math.ceil(query.horizon / 2), _LONGEST_LOOKAHEAD)
    listed = query.starts if settings.train_on_listed_seeds and isinstance(query.starts, tuple) else ()
    return Plan(
        radius=settings.radius or _radius_for(query, problem, trials, settings.searched_seeds),
        lookahead=settings.lookahead or lookahead,
        steps=steps,
        episode_length=length,
        old_returns=trials.play(problem, trials.seeds(VALIDATION, episodes))[0],
        listed_seeds=listed,
    )


def _radius_for(query: SafetyQuery, problem: Problem, trials: Trials, seeds: int) -> float:
    """Beyond the requirement, and if the spec asks for the largest radius, well beyond the present one."""
    required = _BEYOND_REQUIREMENT * query.radius
    if not query.search_up_to:
        return required
    starts = trials.search(problem, trials.seeds(VALIDATION, seeds), up_to=query.search_up_to)
    present = [it.attack_radius or it.radius for it in starts if it.attack_radius or it.radius]
    return max(required, min(_BEYOND_PRESENT * statistics.median(present or [0]), query.search_up_to))
