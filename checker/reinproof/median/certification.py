"""From a safety spec with a median to its finding."""

import math
from typing import Any

from reinproof.backend import Finding, Run
from reinproof.devices import on_one_thread
from reinproof.median.attack import attack_starts
from reinproof.median.boxes import Boxes
from reinproof.median.columns import write_boxed_reasons
from reinproof.median.descent import Target
from reinproof.median.questions import BoxAttacker, BoxQuestions
from reinproof.median.ranks import Ranks
from reinproof.median.samplers import choose_sampler
from reinproof.output.wording import duration
from reinproof.search.claims import claim_for
from reinproof.search.columns import write_starts
from reinproof.search.forest import Forest
from reinproof.search.schedule import Schedule
from reinproof.search.threat import Threat
from reinproof.tasc.certification import inspect_world
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_spec.policy import fit_policy
from reinproof_spec.problem import Problem
from reinproof_spec.simulators import Explorer
from reinproof_spec.smoothing import SmoothedPolicy
from reinproof_verify.backends import assumptions_for
from reinproof_verify.safety.starts import start_seeds
from reinproof_verify.wording import counted


class _SampledForest(Forest):
    """A forest that also stops growing when its order statistics have taken their share of memory."""

    def __init__(self, boxes: Boxes, *arguments: Any) -> None:
        self._boxes = boxes
        super().__init__(*arguments)

    @property
    def is_full(self) -> bool:
        return super().is_full or self._boxes.is_full


@on_one_thread()
def certify_smoothed(problem: Problem, run: Run) -> Finding:
    spec = problem.spec
    if not isinstance(spec, Spec) or not isinstance(spec.query, SafetyQuery) or not spec.query.smoothing:
        raise InputError("the median-smoothing back end answers only certify-safety queries with samples")
    query, smoothing, seeds = spec.query, spec.query.smoothing, start_seeds(spec.query)
    facts, actions = inspect_world(spec, query, run)
    policy = SmoothedPolicy(
        fit_policy(spec.policy, problem.models, facts.observation_space.shape, facts.action_space)
    )
    ranks = Ranks(policy, query, smoothing)
    run.announce(ranks.require_enough_samples())
    sampler = choose_sampler(policy.smoothed, smoothing, run)
    boxes = Boxes(policy.smoothed, smoothing, ranks, sampler, run)
    questions = BoxQuestions(policy, boxes)
    states = len(seeds) * query.horizon
    run.announce(
        f"Sampling the {counted(states, 'state')} of the unattacked runs takes "
        f"{duration(states * sampler.seconds_a_state)}, and each hundred that an attack may reach "
        f"{duration(100 * sampler.seconds_a_state)}."
    )

    explorer = Explorer(spec.environment, query.unsafe, run.workers)
    forest = _SampledForest(boxes, explorer, policy, seeds, query.horizon, actions, run)
    schedule = Schedule(forest, questions, BoxAttacker)
    cap = max(query.radius, min(query.search_up_to or 0, ranks.reach))
    schedule.settle(query.radius, until_stopped=math.isfinite(run.deadline))
    if query.search_up_to is not None:
        schedule.maximize(cap, until_stopped=math.isfinite(run.deadline))
    if forest.is_full:
        run.announce(f"The search stopped at its limit on size, with {len(forest):,} nodes.")
    starts, excluded, reasons = schedule.results(cap)
    threat = Threat(spec, policy, facts.observation_space)
    starts = attack_starts(starts, query, smoothing, Target(forest, threat, questions))
    evidence = {**write_starts(starts), **write_boxed_reasons(excluded, reasons, forest, questions, ranks)}
    claim = claim_for(query, starts, spec.backend)
    return Finding(claim, evidence, assumptions_for(spec, facts), facts.record)
