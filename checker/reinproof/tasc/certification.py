"""From a safety spec to its finding."""

import math
from dataclasses import replace

from gymnasium import spaces

from reinproof.backend import Finding, Run
from reinproof.devices import on_one_thread
from reinproof.search.attack import PolicyAttacker
from reinproof.search.claims import claim_for
from reinproof.search.columns import write_reasons, write_starts
from reinproof.search.exclusion import Reason
from reinproof.search.forest import Forest
from reinproof.search.questions import PolicyQuestions
from reinproof.search.schedule import ROOM_FOR_REFUTATIONS, Schedule
from reinproof.search.threat import Threat
from reinproof_spec.controller import Controller
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import SafetyQuery, SampledStarts, Spec
from reinproof_spec.limits import MAX_TREE_NODES
from reinproof_spec.policy import fit_policy
from reinproof_spec.problem import Problem
from reinproof_spec.simulators import Explorer, SimulatorFacts, inspect_simulator
from reinproof_verify.backends import assumptions_for
from reinproof_verify.safety.evidence import StartEvidence
from reinproof_verify.safety.starts import start_seeds

# Starts that share one forest. More are taken a group at a time, which bounds the memory.
STARTS_AT_ONCE = 64


def inspect_world(spec: Spec, query: SafetyQuery, run: Run) -> tuple[SimulatorFacts, int]:
    """The simulator's facts and its number of actions, if a tree can answer the query in it."""
    facts = inspect_simulator(spec.environment, run.workers, run.should_stop)
    facts.require_horizon(query.horizon, query.place)
    if not isinstance(facts.action_space, spaces.Discrete):
        raise InputError(
            f"certify-safety needs discrete actions, and {facts.record.id} has continuous ones", query.place
        )
    return facts, int(facts.action_space.n)


@on_one_thread()
def certify_safety(problem: Problem, run: Run) -> Finding:
    spec = problem.spec
    if not isinstance(spec, Spec) or not isinstance(spec.query, SafetyQuery):
        raise InputError("the tasc back end answers only certify-safety queries")
    query = spec.query
    facts, actions = inspect_world(spec, query, run)
    controller = Controller(
        fit_policy(spec.policy, problem.models, facts.observation_space.shape, facts.action_space)
    )
    questions = PolicyQuestions(controller, Threat(spec, controller, facts.observation_space), run.device)

    seeds, sampled = start_seeds(query), isinstance(query.starts, SampledStarts)
    group = STARTS_AT_ONCE if sampled else len(seeds)
    # With a deadline the effort grows until then, but never for one group at the cost of the next.
    until_stopped = math.isfinite(run.deadline) and len(seeds) <= group
    group_run = run if len(seeds) <= group else replace(run, progress=lambda *_: None)
    starts: list[StartEvidence] = []
    reasons: list[Reason] = []
    room, steps = ROOM_FOR_REFUTATIONS, 0
    while len(starts) < len(seeds) and not run.should_stop():
        if len(seeds) > group:
            run.progress("start states", len(starts), len(seeds))
        explorer = Explorer(spec.environment, query.unsafe, run.workers)
        forest = Forest(
            explorer, controller, seeds[len(starts) : len(starts) + group], query.horizon, actions, group_run
        )
        schedule = Schedule(forest, questions, PolicyAttacker, room)
        schedule.settle(query.radius, until_stopped=until_stopped)
        if query.search_up_to is not None:
            schedule.maximize(query.search_up_to, until_stopped=until_stopped)
        found, _, why = schedule.results(max(query.radius, query.search_up_to or 0))
        starts += found
        reasons += why
        room -= sum(refutation.size for _, refutation in why)
        steps += forest.steps
        # A forest holds little more than half of the limit, so one more always fits.
        if forest.is_full or (steps > MAX_TREE_NODES // 3 and len(starts) < len(seeds)):
            run.announce(f"The search stopped at its limit on size, after {steps:,} simulator steps.")
            break
    starts += [StartEvidence(seed) for seed in seeds[len(starts) :]]
    evidence = {**write_starts(starts), **write_reasons(reasons)}
    return Finding(claim_for(query, starts, "tasc"), evidence, assumptions_for(spec, facts), facts.record)
