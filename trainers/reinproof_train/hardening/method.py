"""The `harden` method: copy the original, except where an attack could make it choose a costly action."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reinproof.bounds import Network, lower_bounds
from reinproof_spec.arrays import Floats
from reinproof_train import config
from reinproof_train.hardening.episodes import Arena, Path, Played
from reinproof_train.hardening.lookahead import Scout
from reinproof_train.hardening.trials import VALIDATION, Comparison, Trials
from reinproof_train.hardening.tunable import descend
from reinproof_train.hardening.weights import Weights
from reinproof_train.method import Figures, GradientMethod, Round
from reinproof_train.replay_buffer import Batch, Columns, ReplayBuffer, join

# The shares of a round's simulator steps. Validation takes its own.
_UNATTACKED, _ATTACKED, _LOOKAHEAD = 0.1, 0.3, 0.6
_NUMBERS_A_ROUND = 2**24  # of the states that are kept to imitate on
_ROUNDS_OF_COSTS = 4  # older costs describe a policy that has since changed
_COST_IN_LOGITS, _ILLEGAL = 10.0, -(2.0**100)
_FAILURE_RATE, _MOST_BOLDNESS = 0.05, 3.0
_RAMP = 0.3  # the share of the rounds over which the radius grows


@dataclass(frozen=True, eq=False)
class Plan:
    """The settings that were left open, and what was measured to choose them."""

    radius: float
    lookahead: int
    steps: int
    episode_length: float
    old_returns: Floats  # on the validation seeds
    listed_seeds: tuple[int, ...]  # to train on


class _Contests(NamedTuple):
    """At each input, an action that no attack should let a rival overtake."""

    inputs: Tensor
    leaders: Tensor
    rivals: Tensor
    weights: Tensor


class Hardening(GradientMethod[config.Harden]):
    """`kept` is the last round's weights that held the return, and `pressure` falls while it does not hold.

    `boldness` widens the attack that looks for failures, while it finds too few to learn from.
    """

    original: Tensor
    scales: Tensor
    temperature: Tensor
    pressure: Tensor
    boldness: Tensor
    kept: Tensor
    kept_round: Tensor

    def __init__(
        self, settings: config.Harden, plan: Plan, arena: Arena, weights: Weights, trials: Trials
    ) -> None:
        change = nn.Parameter(torch.zeros(len(weights.original)))
        super().__init__(settings, [change])
        self.change = change  # in units of each tensor's size, so that one learning rate suits any model
        self._plan, self._arena, self._weights, self._trials = plan, arena, weights, trials
        self.register_buffer("original", torch.tensor(weights.original), persistent=False)
        self.register_buffer("scales", torch.tensor(weights.scales), persistent=False)
        self.register_buffer("temperature", torch.zeros(()))
        self.register_buffer("pressure", torch.ones(()))
        self.register_buffer("boldness", torch.ones(()))
        self.register_buffer("kept", self.original.clone())
        self.register_buffer("kept_round", torch.zeros((), dtype=torch.int64))

    @property
    def values(self) -> Tensor:
        return self.original + self.scales * self.change

    def _radius(self, current: Round) -> float:
        return self._plan.radius * min(1, (current.index + 1) / math.ceil(_RAMP * current.count))

    def play(self, current: Round) -> tuple[Columns, Figures]:
        plan, random = self._plan, np.random.default_rng(current.seed)
        values, radius = self.values.detach().cpu().numpy(), self._radius(current)
        scout = Scout(self._arena, current.workers, values, radius, plan.lookahead, random)

        def seeds(share: float, length: float) -> list[int]:
            return self._trials.training_seeds(random, math.ceil(share * plan.steps / length))

        fresh = self._trials.training_seeds(random, math.ceil(self.settings.searched_seeds / 4))
        searched = [*plan.listed_seeds, *fresh]
        found = self._trials.search(self._weights.load(values), searched, radius=radius)
        paths = [
            Path(seed, it.attack_actions)
            for seed, it in zip(searched, found, strict=True)
            if it.attack_actions
        ]
        unattacked = scout.unattacked(seeds(_UNATTACKED, plan.episode_length))
        length = min(plan.episode_length, self._arena.query.horizon + plan.lookahead // 2)
        attacked = scout.attacked([*plan.listed_seeds, *seeds(_ATTACKED, length)], float(self.boldness))
        costly = scout.costs_before(scout.replayed(paths), attacked, int(_LOOKAHEAD * plan.steps))
        columns = join([costly, self._to_imitate([*unattacked, *attacked], random)])
        columns["round"] = np.full(len(columns["inputs"]), current.index)
        failure_rate = sum(it.has_failed for it in attacked) / len(attacked)
        self.boldness.mul_(1.5 if failure_rate < _FAILURE_RATE else 0.8).clamp_(1, _MOST_BOLDNESS)
        return columns, {"counterexamples": len(paths), "failures under attack": failure_rate}

    def _to_imitate(self, episodes: list[Played], random: np.random.Generator) -> Columns:
        inputs = np.concatenate([it.inputs for it in episodes])
        inputs = inputs[random.permutation(len(inputs))[: _NUMBERS_A_ROUND // inputs.shape[1]]]
        choices = self._arena.reach.controller.action_count
        return {"inputs": inputs, "costs": np.zeros((len(inputs), choices), np.float32)}

    def learn(self, buffer: ReplayBuffer, current: Round) -> Figures:
        columns, device = buffer.columns, self.original.device
        self._teacher = self._arena.policy.network(self.original)
        if not self.temperature:
            self.temperature.copy_(self._typical_lead(buffer.sample(1024)["inputs"]))
        is_costly = columns["costs"].any(1) & (columns["round"] > current.index - _ROUNDS_OF_COSTS)
        self._costly = {name: torch.from_numpy(it[is_costly]).to(device) for name, it in columns.items()}
        self._radius_now = self._radius(current)
        return super().learn(buffer, current) | self._validate(current)

    def _typical_lead(self, inputs: Tensor) -> Tensor:
        """The unit of the scores, which may be logits or values: a part of the best one's usual lead."""
        best = self._teacher(inputs).topk(2).values
        leads = best[:, 0] - best[:, 1]
        return 0.5 * leads[leads > 0].median().nan_to_num(1.0)

    def _validate(self, current: Round) -> Figures:
        old, values = self._plan.old_returns, self.values.detach()
        problem = self._weights.load(values.cpu().numpy())
        returns = Comparison(old, self._trials.play(problem, self._trials.seeds(VALIDATION, len(old)))[0])
        allowed = self.settings.max_return_loss
        if not returns.loses_more_than(allowed):
            self.kept.copy_(values)
            self.kept_round.fill_(current.index + 1)
        self.pressure.mul_(0.5 if returns.loses_more_than(allowed / 2) else 1.25).clamp_(max=1)
        return {"return change": returns.change}

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        network, size = self._arena.policy.network(self.values), self.settings.batch
        ordinary = {name: it[: math.ceil(size / 2)] for name, it in batch.items()}
        contests = [self._against_near_ties(network, ordinary)]
        if count := len(self._costly["costs"]):
            rows = torch.randint(count, (math.ceil(size / 2),))
            contests.append(
                self._against_costs(network, {name: it[rows] for name, it in self._costly.items()})
            )
        robustness = self._robustness(network, _Contests(*map(torch.cat, zip(*contests, strict=True))))
        return self._imitation(network, batch) + self.pressure * robustness

    def _logits(self, network: Network, inputs: Tensor) -> Tensor:
        is_legal = torch.as_tensor(self._arena.reach.legal(inputs.cpu().numpy()), device=inputs.device)
        return (network(inputs) / self.temperature).masked_fill(~is_legal, _ILLEGAL)

    def _imitation(self, network: Network, batch: Batch) -> Tensor:
        """The target is soft, so a choice that the original hardly cares about is free to change."""
        wanted = self._logits(self._teacher, batch["inputs"]) - _COST_IN_LOGITS * batch["costs"]
        return functional.cross_entropy(self._logits(network, batch["inputs"]), wanted.softmax(1))

    @torch.no_grad()
    def _against_costs(self, network: Network, batch: Batch) -> _Contests:
        """The best harmless action must stay ahead of a costly one."""
        inputs, costs = batch["inputs"], batch["costs"]
        leaders = self._logits(network, inputs).masked_fill(costs > 0, -torch.inf).argmax(1)
        weights = self.settings.safety_weight * costs.amax(1) / len(inputs)
        return _Contests(inputs, leaders, torch.multinomial(costs, 1)[:, 0], weights)

    @torch.no_grad()
    def _against_near_ties(self, network: Network, batch: Batch) -> _Contests:
        """The best action should stay ahead of a likely other, since a proof has to follow every tie."""
        logits = self._logits(network, batch["inputs"])
        leaders = logits.argmax(1)
        rivals = torch.multinomial(logits.scatter(1, leaders[:, None], -torch.inf).softmax(1), 1)[:, 0]
        is_legal = logits.gather(1, rivals[:, None])[:, 0] > _ILLEGAL
        return _Contests(batch["inputs"], leaders, rivals, self.settings.tie_weight * is_legal / len(logits))

    def _robustness(self, network: Network, contests: _Contests) -> Tensor:
        """A loss on each leader's least lead within the radius, taken between an attack's value and a bound.

        Mixing the two follows De Palma et al., "Expressive Losses for Verified Robustness via Convex
        Combinations". The attack raises the true radius, and the bound keeps it provable.
        """
        inputs = contests.inputs
        each = torch.eye(network.output_size, device=inputs.device)
        rows = each[contests.leaders] - each[contests.rivals]
        region = self._arena.reach.region(inputs, self._radius_now)
        start = region.project(region.lower.lerp(region.upper, torch.rand_like(inputs)))
        lead = (rows * network(descend(network, region, rows, start))).sum(1)
        if weight := self.settings.bound_weight:
            bound = lower_bounds(network, region, rows[:, None], "crown-ibp")[:, 0]
            lead = lead.lerp(torch.where(bound.isfinite(), bound, lead), weight)
        return contests.weights @ functional.softplus(-lead / self.temperature)
