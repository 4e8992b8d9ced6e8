"""The steps of `lint`. Each uses the code that `check` uses, so that what passes here runs there."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from reinproof.commands.authoring import judgement
from reinproof.commands.authoring.dry_run import LONGEST_EPISODE, Actor, DryRun, dry_run
from reinproof.commands.authoring.findings import LintFinding, Preflight, Topic
from reinproof.commands.session import Session
from reinproof.median.ranks import Ranks
from reinproof.output.descriptions import describe
from reinproof.simulators import fast_adapter_for
from reinproof.workers import Workers
from reinproof_spec.arrays import Floats
from reinproof_spec.controller import Controller
from reinproof_spec.episodes import Episodes, Stream
from reinproof_spec.errors import ReinproofError
from reinproof_spec.executors import StoppedError
from reinproof_spec.language.spec import Expression, NetworkQuery, RewardQuery, SafetyQuery, Spec
from reinproof_spec.policy.pipeline import fit_policy
from reinproof_spec.problem import Problem, load_problem
from reinproof_spec.simulators import SimulatorFacts, check_conformance, inspect_simulator
from reinproof_spec.smoothing import SmoothedPolicy
from reinproof_verify.wording import counted

_EPISODES = 10
_RANDOM_EPISODES = 40
_MOST_TIMED_EPISODES = 4_096
_PATIENCE_SECONDS = 15


@dataclass
class _Report:
    findings: list[LintFinding] = field(default_factory=list)
    nominal_return: float | None = None

    @contextmanager
    def attempt(self, topic: Topic) -> Iterator[None]:
        """An error becomes a finding, and the steps that do not depend on this one still run."""
        try:
            yield
        except ReinproofError as error:
            if all(finding.message != str(error) for finding in self.findings):
                self.findings.append(LintFinding(topic, "error", str(error), error))

    def ok(self, topic: Topic, message: str) -> None:
        self.findings.append(LintFinding(topic, "ok", message))


def run_preflight(spec: Spec | NetworkQuery, session: Session) -> Preflight:
    report, problem, facts = _Report(), None, None
    if isinstance(spec, Spec):
        session.pool.warm()
    with report.attempt("models"):
        problem = load_problem(spec, session.network_files)
        for name, model in problem.models.items():
            scores = counted(model.output_size, "score" if model.ends_in_argmax else "number")
            report.ok(
                "models",
                f"The network {name} takes {model.input_dtype} {list(model.input_shape)} and gives {scores}.",
            )
    if isinstance(spec, Spec):
        with report.attempt("simulator"):
            facts = inspect_simulator(spec.environment, session.pool)
            facts.require_horizon(spec.query.horizon, spec.query.place)
        if problem and facts:
            with report.attempt("policy"):
                _try_policy(spec, problem, facts, session.pool, report)
    elif problem:
        with report.attempt("operators"):
            problem.models[spec.network.name].graph()
            report.ok("operators", "Every operator can be bounded.")
    return Preflight(spec.path, describe(spec), tuple(report.findings), report.nominal_return)


def _try_policy(
    spec: Spec, problem: Problem, facts: SimulatorFacts, workers: Workers, report: _Report
) -> None:
    decoder, _ = fit_policy(spec, problem.models, facts.observation_space.low.size, facts.action_space)
    actor, query, environment = Actor(spec.policy, problem.models, decoder), spec.query, spec.environment
    predicate: Expression | None
    if isinstance(query, SafetyQuery):
        predicate, length = query.unsafe, min(facts.time_limit or LONGEST_EPISODE, LONGEST_EPISODE)
        seeds = query.starts if isinstance(query.starts, tuple) else range(_RANDOM_EPISODES)
    else:
        predicate, length = query.event.predicate if query.event else None, query.horizon
        seeds = range(_EPISODES)
    whole = workers.submit(dry_run, environment, actor, range(_EPISODES), length, None)
    if predicate:
        asked = workers.submit(dry_run, environment, actor, seeds, query.horizon, predicate)
        random_play = workers.submit(dry_run, environment, None, range(_RANDOM_EPISODES), length, predicate)
    with report.attempt("operators"):
        report.ok("operators", _bound_operators(spec, problem, facts, decoder.size))
    if isinstance(query, SafetyQuery) and query.smoothing:
        with report.attempt("cost"):
            policy = SmoothedPolicy(spec.policy, problem.models, facts.observation_space.shape, decoder.size)
            report.ok("cost", Ranks(policy, query, query.smoothing).require_enough_samples())

    nominal = whole.result()
    _try_replay(spec, nominal, workers, report)
    report.findings += judgement.of_behaviour(nominal)
    if predicate:
        with report.attempt("predicate"):
            report.findings += judgement.of_predicate(spec, predicate, asked.result(), random_play.result())
    if isinstance(query, SafetyQuery):
        report.nominal_return = float(nominal.returns.mean())
        report.findings.append(judgement.of_nominal_return(nominal))
        report.findings.append(judgement.of_search_cost(spec, query, nominal, decoder.size, workers.count))
    else:
        with report.attempt("return"):
            _try_reward(problem, query, nominal, workers, report)


def _bound_operators(spec: Spec, problem: Problem, facts: SimulatorFacts, actions: int) -> str:
    if spec.backend == "receps":
        return "The networks are only run, so any deterministic operator serves."
    parts = spec.policy, problem.models, facts.observation_space.shape, actions
    is_smoothed = spec.backend == "median-smoothing"
    _ = (SmoothedPolicy(*parts).controller if is_smoothed else Controller(*parts)).graph
    return f"Every operator{' after the median' * is_smoothed} can be bounded."


def _try_replay(spec: Spec, nominal: DryRun, workers: Workers, report: _Report) -> None:
    # Each step is played about six times, and a slow simulator gets a second or two for it.
    steps = min(max(int(0.1 / max(nominal.seconds_a_step, 1e-6)), 2), 50)
    conformance = check_conformance(spec.environment, workers, episodes=2, steps=steps)
    report.findings += [LintFinding("simulator", "error", problem) for problem in conformance.problems]
    if conformance.passed:
        remarks = conformance.remarks if isinstance(spec.query, SafetyQuery) else ()
        works = f"{spec.environment.id} knows every option and state, and replays exactly from a seed."
        report.ok("simulator", " ".join([works, *remarks]))


def _try_reward(
    problem: Problem, query: RewardQuery, nominal: DryRun, workers: Workers, report: _Report
) -> None:
    """Plays pilot episodes, which the bound never uses, in growing batches until one can be timed."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    episodes = Episodes(
        problem, workers, should_stop=lambda: time.monotonic() > deadline, adapt=fast_adapter_for
    )
    returns: Floats | None = None
    count, seconds, before = workers.count, query.horizon * nominal.seconds_a_step, math.inf
    with suppress(StoppedError):
        while True:
            started = time.monotonic()
            returns = episodes.returns(Stream.PILOT, range(count))
            seconds = time.monotonic() - started
            # Until the time grows with the batch, it is mostly overhead.
            if count >= min(query.episodes, _MOST_TIMED_EPISODES) or seconds > max(1, min(2 * before, 4)):
                break
            count, before = min(4 * count, query.episodes, _MOST_TIMED_EPISODES), seconds
    if returns is None:
        report.findings.append(judgement.of_nominal_return(nominal))
    else:
        count, report.nominal_return = len(returns), float(returns.mean())
        report.findings += judgement.of_requirement(query, returns, episodes.facts)
    report.findings.append(judgement.of_sampling_cost(query, seconds / count, workers.count))
