"""What `init` learns about a model and a simulator before it writes a spec for them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from reinproof.commands.authoring.draft import Draft
from reinproof.commands.authoring.outcomes import Outcome, guessed_outcome, known_outcome
from reinproof.commands.authoring.state_names import find_states
from reinproof.preflight.dry_run import DryRun, dry_run
from reinproof.workers import Workers
from reinproof_spec.arrays import Floats
from reinproof_spec.errors import InputError
from reinproof_spec.language.environment import read_environment
from reinproof_spec.language.spec import Environment, GaussianNoise, Option, PerSensor, State
from reinproof_spec.language.syntax import Document, read_forms, string_literal
from reinproof_spec.limits import STEPS_WITHOUT_A_LIMIT
from reinproof_spec.models import Model
from reinproof_spec.simulators import SimulatorFacts, inspect_simulator

_EPISODES = 10
_BARE_WORD = re.compile(r"(?!true$|false$)[A-Za-z_][\w -]*", re.IGNORECASE)


@dataclass(frozen=True)
class Survey:
    """The simulator alone."""

    options: tuple[str, ...]  # as forms of a spec
    environment: Environment
    facts: SimulatorFacts
    states: tuple[State, ...]


def survey_simulator(
    env_id: str, options: Sequence[str], workers: Workers, *, indices: bool = False
) -> Survey:
    forms = (*map(_option_form, options), *["(discrete-observations index)"] * indices)
    text = f"(declare-environment {string_literal(env_id)} {' '.join(forms)})"
    environment = read_environment(read_forms(Document("the environment", text))[0])
    facts = inspect_simulator(environment, workers)
    return Survey(forms, environment, facts, workers.submit(find_states, environment).result())


class Study:
    """A policy in its simulator. Each dry run is played when it is first needed."""

    def __init__(self, survey: Survey, draft: Draft, model: Model, workers: Workers) -> None:
        self.options, self.facts, self.draft, self.model = survey.options, survey.facts, draft, model
        self.environment = replace(survey.environment, states=draft.states)
        self.policy = draft.fit(model, survey.facts)
        self.horizon = survey.facts.time_limit or STEPS_WITHOUT_A_LIMIT
        self._found, self._workers = survey.states, workers
        self.nominal = self.play()

    def play(
        self, sigmas: Floats | None = None, *, episodes: int = _EPISODES, past_the_limit: int = 0
    ) -> DryRun:
        """`past_the_limit` is a number of steps that takes the place of the simulator's time limit."""
        policy, environment = self.policy, self.environment
        if sigmas is not None:
            sigma = float(sigmas[0]) if len(sigmas) == 1 else PerSensor(tuple(sigmas.tolist()), sigmas.shape)
            policy = self.draft.fit(self.model, self.facts, [GaussianNoise(sigma)])
        if past_the_limit:
            others = (it for it in environment.options if it.key != "max_episode_steps")
            environment = replace(environment, options=(*others, Option("max_episode_steps", past_the_limit)))
        steps = past_the_limit or self.horizon
        return self._workers.submit(dry_run, environment, policy, range(episodes), steps, None).result()

    @cached_property
    def random_play(self) -> DryRun:
        arguments = self.environment, None, range(_EPISODES), self.horizon, None
        return self._workers.submit(dry_run, *arguments).result()

    @cached_property
    def outcome(self) -> Outcome:
        known = known_outcome(self.facts, self._found)
        return known or guessed_outcome(self.facts, self._found, self.nominal, self.random_play)

    @property
    def states(self) -> tuple[State, ...]:
        """All that a spec can declare."""
        states: dict[str, State] = {}
        for state in (*self.draft.states, *self.outcome.states, *self._found):
            states.setdefault(state.name, state)
        return tuple(states.values())


def _option_form(option: str) -> str:
    key, separator, value = option.partition("=")
    if not separator:
        raise InputError(f"write the option {option!r} as KEY=VALUE, such as config.lanes_count=3")
    # A shell has already eaten the quotes of a string.
    return f"(option {string_literal(key)} {string_literal(value) if _BARE_WORD.fullmatch(value) else value})"
