"""What `init` learns about a model and a simulator before it writes a spec for them."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from reinproof.commands.authoring.state_names import find_states
from reinproof.preflight.dry_run import DryRun, dry_run
from reinproof.workers import Workers
from reinproof_spec.controller import Controller
from reinproof_spec.errors import InputError
from reinproof_spec.language.environment import read_environment
from reinproof_spec.language.spec import Action, GaussianNoise, History, Network, Stage, State
from reinproof_spec.language.syntax import Document, read_forms, string_literal
from reinproof_spec.models import Model, load_model
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.actions import ActionDecoder, action_decoder
from reinproof_spec.simulators import SimulatorFacts, inspect_simulator
from reinproof_verify.wording import counted

Question = Literal["safety", "reward"]
NETWORK_NAME = "policy"
_LONGEST_HORIZON = 200
_EPISODES = 10
_NOISE_RUNGS = 5
_BARE_WORD = re.compile(r"(?!true$|false$)[A-Za-z_][\w -]*", re.IGNORECASE)


@dataclass(frozen=True)
class Study:
    options: tuple[str, ...]  # as forms of a spec
    facts: SimulatorFacts
    model: Model
    history: History | None
    action: Action
    states: tuple[State, ...]
    horizon: int  # of the dry run
    nominal: DryRun
    noise: float | None  # None if the spec is to ask about safety


def study_policy(
    model_path: Path, env_id: str, options: Sequence[str], question: Question | None, workers: Workers
) -> Study:
    forms = tuple(_option_form(option) for option in options)
    workers.warm()
    model = load_model(Network(NETWORK_NAME, model_path.name), model_path)
    try:
        text = f"(declare-environment {string_literal(env_id)} {' '.join(forms)})"
        environment = read_environment(read_forms(Document("the environment", text))[0])
        facts = inspect_simulator(environment, workers)
    except InputError as error:  # its place is in no file
        raise InputError(error.message) from None
    action = _action(model, facts.action_space)
    decoder = action_decoder(action, facts.action_space)
    if model.output_size != decoder.size:
        raise InputError(
            f"{model_path}: the model's first output has {counted(model.output_size, 'number')}, "
            f"but the actions of {env_id} need {decoder.size}"
        )
    history = _history(model, facts, decoder)
    stages: list[Stage] = [*filter(None, [history]), model.network, action]
    models, shape = {NETWORK_NAME: model}, facts.observation_space.shape
    obstacle = _obstacle_to_safety(FittedPolicy.of(stages, models, shape, decoder))
    if question == "safety" and obstacle:
        raise InputError(f"{obstacle}; use --question reward")
    horizon = min(facts.time_limit or _LONGEST_HORIZON, _LONGEST_HORIZON)

    def play(*noise: GaussianNoise) -> Future[DryRun]:
        policy = FittedPolicy.of([*noise, *stages], models, shape, decoder)
        return workers.submit(dry_run, environment, policy, range(_EPISODES), horizon, None)

    states = workers.submit(find_states, environment)
    nominal, sigma = play().result(), None
    if question == "reward" or obstacle:
        # Without a floor the spec asks about an event, and the return is no guide to what noise that bears.
        sigma = _bearable_noise(nominal, play, rungs=1 if facts.reward_floor is None else _NOISE_RUNGS)
    return Study(forms, facts, model, history, action, states.result(), horizon, nominal, sigma)


def share_of_range(nominal: DryRun, share: float) -> float:
    """A share of how far the finer coordinates of the observation moved, to one significant digit."""
    ranges = nominal.high - nominal.low
    typical = np.quantile(ranges[ranges > 0], 0.25, method="lower") if ranges.any() else 1.0
    return float(f"{share * typical:.1g}")


def _obstacle_to_safety(policy: FittedPolicy) -> str | None:
    if policy.decoder.choices is None:
        return "certify-safety needs discrete actions"
    try:
        _ = Controller(policy).graph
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


def _action(model: Model, space: spaces.Space[Any]) -> Action:
    if not isinstance(space, spaces.Box):
        return Action("argmax")
    # An actor that ends in tanh, as SAC's and TD3's do, saturates at 1 on large inputs.
    is_squashed = 0.9 < np.abs(model.probe()[1]).max() <= 1 + 1e-6
    return Action("rescaled" if is_squashed and space.is_bounded() else "continuous")


def _history(model: Model, facts: SimulatorFacts, decoder: ActionDecoder) -> History | None:
    size = facts.observation_space.low.size
    if model.input_size == size:
        return None
    for with_actions in (False, True):
        frames, rest = divmod(model.input_size, size + with_actions * decoder.size)
        if not rest:
            return History(frames, with_actions)
    raise InputError(
        f"{model.path}: the model takes the shape {list(model.input_shape)}, but "
        f"{facts.record.id} observes the shape {list(facts.observation_space.shape)}. "
        "If it was trained with other settings of the environment, give them with --option KEY=VALUE"
    )
