"""The steps of `lint` for any spec with a simulator. They use the code that `check` uses."""

from typing import cast

from reinproof.preflight import judgement
from reinproof.preflight.dry_run import DryRun, dry_run
from reinproof.preflight.findings import LintFinding, LintLog
from reinproof.preflight.judgement import WatchedSet
from reinproof.workers import Workers
from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy import fit_policy
from reinproof_spec.problem import Problem
from reinproof_spec.simulators import SimulatorFacts, check_conformance, inspect_simulator

EPISODES, RANDOM_EPISODES = 10, 40


def inspect_for(spec: Spec, workers: Workers) -> SimulatorFacts:
    facts = inspect_simulator(spec.environment, workers)
    facts.require_horizon(spec.query.horizon, spec.query.place)
    FrameLimits.of(spec.perturbation, facts.observation_space)  # refuses a list of the wrong length
    return facts


class ClosedLoopTrial:
    """Starts its episodes on the workers at once, so that a back end's own checks run beside them."""

    def __init__(self, problem: Problem, workers: Workers, steps: int, watched: WatchedSet | None) -> None:
        self._spec = spec = cast(Spec, problem.spec)
        self._workers, self._watched = workers, watched
        facts = inspect_for(spec, workers)
        policy = fit_policy(spec.policy, problem.models, facts.observation_space.shape, facts.action_space)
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

    def finish(self, log: LintLog, *, remarks_on_search: bool) -> DryRun:
        """Log what the episodes show, and give those of the policy with no attack."""
        nominal = self._nominal.result()
        self._try_replay(nominal, log, remarks_on_search)
        log.findings += judgement.of_behaviour(nominal)
        if self._watched:
            with log.attempt("predicate"):
                runs = self._asked.result(), self._random.result()
                log.findings += judgement.of_predicate(self._spec, self._watched, *runs)
                log.findings += judgement.of_requirement(self._spec, runs[0])
        return nominal

    def _try_replay(self, nominal: DryRun, log: LintLog, remarks_on_search: bool) -> None:
        environment = self._spec.environment
        # Each step is played about six times, and a slow simulator gets a second or two for it.
        steps = min(max(int(0.1 / max(nominal.seconds_a_step, 1e-6)), 2), 50)
        conformance = check_conformance(environment, self._workers, episodes=2, steps=steps)
        log.findings += [LintFinding("simulator", "error", problem) for problem in conformance.problems]
        if conformance.passed:
            works = f"{environment.id} knows every option and state, and replays exactly from a seed."
            log.ok("simulator", " ".join([works, *(conformance.remarks if remarks_on_search else ())]))
