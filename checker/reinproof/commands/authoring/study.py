"""What `init` learns about a model and a simulator before it writes a spec for them."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from reinproof.commands.authoring.draft import Draft
from reinproof.commands.authoring.state_names import find_states
from reinproof.preflight.dry_run import DryRun, dry_run
from reinproof.workers import Workers
from reinproof_spec.controller import Controller
from reinproof_spec.errors import InputError
from reinproof_spec.language.environment import read_environment
from reinproof_spec.language.spec import Environment, GaussianNoise, State
from reinproof_spec.language.syntax import Document, read_forms, string_literal
from reinproof_spec.models import Model
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.simulators import SimulatorFacts, inspect_simulator
from reinproof_spec.unrolling import longest_unrolling

Question = Literal["safety", "reward"]
_LONGEST_HORIZON = 200
_EPISODES = 10
_NOISE_RUNGS = 5
_BARE_WORD = re.compile(r"(?!true$|false$)[A-Za-z_][\w -]*", re.IGNORECASE)


@dataclass(frozen=True)
class Survey:
    """The simulator alone."""

    options: tuple[str, ...]  # as forms of a spec
    environment: Environment
    facts: SimulatorFacts
    states: tuple[State, ...]


@dataclass(frozen=True)
class Study:
    options: tuple[str, ...]
    facts: SimulatorFacts
    model: Model
    draft: Draft
    states: tuple[State, ...]
    horizon: int  # of the dry run
    nominal: DryRun
    noise: float | None  # None if the spec is to ask about safety


def survey_simulator(
    env_id: str, options: Sequence[str], workers: Workers, *, indices: bool = False
) -> Survey:
    forms = (*map(_option_form, options), *["(discrete-observations index)"] * indices)
    text = f"(declare-environment {string_literal(env_id)} {' '.join(forms)})"
    environment = read_environment(read_forms(Document("the environment", text))[0])
    facts = inspect_simulator(environment, workers)
    return Survey(forms, environment, facts, workers.submit(find_states, environment).result())


def study_policy(
    survey: Survey, draft: Draft, model: Model, question: Question | None, workers: Workers
) -> Study:
    facts, environment = survey.facts, replace(survey.environment, states=draft.states)
    if model.memories:  # a few unrolled steps would say little about a policy that needs a memory
        question = question or "reward"
    obstacle = _obstacle_to_safety(draft.fit(model, facts))
    if question == "safety" and obstacle:
        raise InputError(f"{obstacle}; use --question reward")
    horizon = min(facts.time_limit or _LONGEST_HORIZON, _LONGEST_HORIZON)

    def play(*noise: GaussianNoise) -> Future[DryRun]:
        policy = draft.fit(model, facts, noise)
        return workers.submit(dry_run, environment, policy, range(_EPISODES), horizon, None)

    nominal, sigma = play().result(), None
    if question == "reward" or obstacle:
        # Without a floor the spec asks about an event, and the return is no guide to what noise that bears.
        sigma = _bearable_noise(nominal, play, rungs=1 if facts.reward_floor is None else _NOISE_RUNGS)
    names = {state.name for state in draft.states}
    states = (*draft.states, *(state for state in survey.states if state.name not in names))
    return Study(survey.options, facts, model, draft, states, horizon, nominal, sigma)


def share_of_range(nominal: DryRun, share: float) -> float:
    """A share of how far the finer coordinates of the observation moved, to one significant digit."""
    ranges = nominal.high - nominal.low
    typical = np.quantile(ranges[ranges > 0], 0.25, method="lower") if ranges.any() else 1.0
    return float(f"{share * typical:.1g}")


def _obstacle_to_safety(policy: FittedPolicy) -> str | None:
    if policy.decoder.choices is None:
        return "certify-safety proves nothing from seeds for continuous actions"
    try:
        _ = longest_unrolling(policy) if policy.recurrent_stages else Controller(policy).graph
    except InputError as error:
        return str(error)
    return None


def _bearable_noise(nominal: DryRun, play: Callable[[GaussianNoise], Future[DryRun]], rungs: int) -> float:
    """The largest sigma on a ladder that costs little of the return, or else its first."""
    bearable, *ladder = (share_of_range(nominal, 0.02 * 3**rung) for rung in range(rungs))
    enough = nominal.returns.mean() - 0.05 * abs(nominal.returns.mean())
    for sigma in ladder:
        if play(GaussianNoise(sigma)).result().returns.mean() < enough:
            break
        bearable = sigma
    return bearable


def _option_form(option: str) -> str:
    key, separator, value = option.partition("=")
    if not separator:
        raise InputError(f"write the option {option!r} as KEY=VALUE, such as config.lanes_count=3")
    # A shell has already eaten the quotes of a string.
    return f"(option {string_literal(key)} {string_literal(value) if _BARE_WORD.fullmatch(value) else value})"
