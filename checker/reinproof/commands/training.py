"""`train`: the one place where the checker reaches the trainers."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from reinproof.output.files import PathLike
from reinproof_spec.errors import InputError
from reinproof_spec.language import read_spec
from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_train.hardening.scope import obstacle_to_hardening
from reinproof_train.trained import Progress, SearchedStart, Trained

if TYPE_CHECKING:
    from reinproof.backend import Run
    from reinproof.workers import Workers
    from reinproof_spec.problem import Problem
    from reinproof_spec.simulators.adapters import AdapterFactory


def train(
    config_path: PathLike,
    *,
    out: PathLike | None = None,
    device: str = "cpu",
    workers: int | None = None,
    imports: Sequence[str] = (),
    checkpoints: PathLike | None = None,
    progress: Progress = lambda *_: None,
) -> Trained:
    """Train the policy of a config's spec, or harden a spec's own. Write the spec and its models to `out`.

    `out` defaults to `runs/<config's stem>` or `runs/<spec's stem>-hardened`, and `checkpoints` to
    `out/checkpoints`. A run resumes from the checkpoints, and configs that begin with the same phases share
    them. On one kind of CPU the models depend on the config alone, not on `workers` or on interruptions.
    """
    from reinproof.workers import Workers
    from reinproof_train.dispatch import run_config

    with Workers(workers, imports) as pool:
        return run_config(Path(config_path), out, checkpoints, device, pool, _Examiner(pool), progress)


def can_harden(spec_path: Path) -> bool:
    try:
        return obstacle_to_hardening(read_spec(spec_path)) is None
    except InputError:
        return False


@dataclass(frozen=True)
class _Examiner:
    workers: Workers

    @cached_property
    def run(self) -> Run:
        from reinproof.backend import Run, RunState

        return Run(self.workers, state=RunState(uses_copies=not os.environ.get("REINPROOF_LIBRARY_ONLY")))

    @property
    def adapt(self) -> AdapterFactory:
        return self.run.adapt

    def load(self, spec: Spec) -> Problem:
        """A policy that is not the agent in its reference would be hardened behind the wrong stages."""
        from reinproof.backends import BACKENDS
        from reinproof.commands.refusals import refusals
        from reinproof.preflight.reference import reference_finding
        from reinproof_spec.problem import load_problem

        self.workers.warm(spec.environment)
        problem = load_problem(spec)
        reference_finding(problem, self.workers)
        for _, test in refusals(problem, BACKENDS[spec.backend], self.run):
            test()
        return problem

    def claimed_seeds(self, spec: Spec) -> Sequence[int]:
        from reinproof_verify.safety.starts import start_seeds

        return start_seeds(cast(SafetyQuery, spec.query))

    def search(self, problem: Problem) -> list[SearchedStart]:
        from reinproof.backends import BACKENDS

        return [
            SearchedStart(
                it.radius or 0, it.attack_radius, it.counterexample.actions if it.counterexample else ()
            )
            for it in BACKENDS[problem.spec.backend].search_briefly(problem, self.run)
        ]
