"""The steps of `lint` for any spec with a simulator. They use the code that `check` uses."""

from typing import cast

from reinproof.conformance import remarks_on
from reinproof.preflight import judgement
from reinproof.preflight.dry_run import LONGEST_EPISODE, DryRun, dry_run
from reinproof.preflight.findings import LintLog
from reinproof.preflight.judgement import WatchedSet
from reinproof.workers import Workers
from reinproof_spec.language.spec import SafetyQuery, SampledStarts, Spec
from reinproof_spec.policy import fit_policy
from reinproof_spec.problem import Problem
from reinproof_spec.simulators import inspect_simulator

EPISODES, RANDOM_EPISODES = 10, 40


class ClosedLoopTrial:
    """Starts its episodes on the workers at once, so that a back end's own checks run beside them."""

    def __init__(self, problem: Problem, workers: Workers, steps: int, watched: WatchedSet | None) -> None:
        self._spec = spec = cast(Spec, problem.spec)
        self._workers, self._watched = workers, watched
        self._facts = facts = inspect_simulator(spec.environment, workers)
        policy = fit_policy(spec.policy, problem.models, facts.observation_space, facts.action_space)
        self.policy, environment = policy, spec.environment
        self._nominal = workers.submit(dry_run, environment, policy, range(EPISODES), steps, None)
        if watched:
            horizon, predicate = spec.query.horizon, watched.predicate
            safety = spec.query if isinstance(spec.query, SafetyQuery) else None
            self._asked = workers.submit(
                dry_run, environment, policy, watched.seeds, horizon, predicate, safety
            )
            self._random = workers.submit(
                dry_run, environment, None, range(RANDOM_EPISODES), steps, predicate
            )

    def finish(self, log: LintLog, *, include_conformance_remarks: bool) -> DryRun:
        """Log what the episodes show, and give those of the policy with no attack."""
        nominal = self._nominal.result()
        works = f"{self._spec.environment.id} knows every option and state, and replays exactly from a seed."
        remarks = remarks_on(self._facts) if include_conformance_remarks else []
        log.ok("simulator", " ".join([works, *remarks]))
        log.findings += judgement.of_behaviour(nominal)
        if self._watched:
            with log.attempt("predicate"):
                runs = self._asked.result(), self._random.result()
                log.findings += judgement.of_predicate(self._spec, self._watched, *runs)
                log.findings += judgement.of_requirement(self._spec, runs[0])
        return nominal


def try_safety(problem: Problem, workers: Workers) -> ClosedLoopTrial:
    """The trial of a safety query from listed or sampled seeds."""
    spec = cast(Spec, problem.spec)
    query, facts = cast(SafetyQuery, spec.query), inspect_simulator(spec.environment, workers)
    if isinstance(query.starts, SampledStarts):
        unsafe = WatchedSet("The unsafe set", query.unsafe, range(RANDOM_EPISODES))
    else:
        seeds = cast(tuple[int, ...], query.starts)
        unsafe = WatchedSet("The unsafe set", query.unsafe, seeds, seeds_must_avoid_it=True)
    return ClosedLoopTrial(
        problem, workers, min(facts.time_limit or LONGEST_EPISODE, LONGEST_EPISODE), unsafe
    )
