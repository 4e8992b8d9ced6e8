"""The contract between reinproof and a simulator, as a check that its author can run."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from reinproof.workers import Workers
from reinproof_spec.errors import ReinproofError
from reinproof_spec.language.spec import Environment
from reinproof_spec.simulators.adapters import adapter_for
from reinproof_spec.simulators.facts import SimulatorFacts, examine, inspect_simulator
from reinproof_spec.simulators.simulator import Simulator
from reinproof_spec.simulators.trials import play, trial_actions


@dataclass(frozen=True)
class Conformance:
    """`problems` rule out a certificate. `remarks` tell what a check will assume, or find slow."""

    problems: tuple[str, ...]
    remarks: tuple[str, ...] = ()
    facts: SimulatorFacts | None = None
    seconds_a_step: float | None = None

    @property
    def passed(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        verdict = "The simulator conforms." if self.passed else "The simulator does not conform."
        return "\n- ".join([verdict, *self.problems, *self.remarks])


def check_conformance(
    environment: Environment | str,
    workers: Workers | None = None,
    *,
    imports: Sequence[str] = (),
    episodes: int = 3,
    steps: int = 50,
) -> Conformance:
    """Run the tests that precede every check, on more and longer episodes.

    `environment` is a registered id, or a spec's environment with its options and states. `imports`
    serves only if no `workers` are given.
    """
    environment = Environment(environment) if isinstance(environment, str) else environment
    with nullcontext(workers) if workers else Workers(2, imports) as pool:
        try:
            inspect_simulator(environment, pool)
            examination = pool.submit(examine, environment, episodes, steps)
            seconds, cut_short = pool.submit(_survey, environment, episodes, steps).result()
            facts = examination.result()
        except ReinproofError as error:
            return Conformance((str(error),))
    remarks = []
    if cut_short is not None and cut_short != facts.time_limit:
        remarks.append(f"It truncated an episode at step {cut_short}; a longer horizon will be an error.")
    return Conformance((), (*remarks, *remarks_on(facts)), facts, seconds)


def remarks_on(facts: SimulatorFacts) -> list[str]:
    """What a safety search will assume of this simulator, or find slow."""
    remarks = []
    if facts.step_is_random:
        remarks.append("It draws random numbers in step, so a safety claim covers only each seed's stream.")
    if facts.obstacle_to_snapshots:
        remarks.append(
            f"A safety search will replay every node from its seed: {facts.obstacle_to_snapshots}."
        )
    return remarks


def _survey(environment: Environment, episodes: int, steps: int) -> tuple[float, int | None]:
    """The seconds that a step or reset takes, and the earliest step at which an episode was truncated."""
    simulator = Simulator(adapter_for(environment))
    count, truncations, started = 0, [], time.process_time()
    for seed in range(episodes):
        count += sum(1 for _ in play(simulator, seed, trial_actions(simulator.action_space, steps, seed)))
        if simulator.position.truncated and not simulator.position.terminated:
            truncations.append(simulator.position.steps)
    return (time.process_time() - started) / count, min(truncations, default=None)
