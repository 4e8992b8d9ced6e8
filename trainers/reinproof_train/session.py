"""From a config to a spec and its models."""

import math
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import torch

from reinproof.devices import on_one_thread, require_device
from reinproof.output.files import require_writable_folder, write_file
from reinproof.workers import Workers
from reinproof_spec.errors import InputError
from reinproof_spec.language.dynamics.predicates import dynamics_of
from reinproof_spec.language.spec import (
    EQUATIONS_ID,
    UNBOUNDED,
    Action,
    ForKey,
    History,
    Network,
    RewardQuery,
    Spec,
)
from reinproof_spec.limits import STEPS_WITHOUT_A_LIMIT
from reinproof_spec.perturbation import for_each_sensor
from reinproof_spec.policy.actions import action_decoder
from reinproof_spec.simulators import inspect_simulator
from reinproof_train.config import (
    Config,
    ControlPhase,
    GamePhase,
    Phase,
    PlannerPhase,
    StateDqn,
    config_error,
    spec_of,
)
from reinproof_train.control.trainee import ControlTrainee
from reinproof_train.driving.trainee import DrivingTrainee
from reinproof_train.games.trainee import GameTrainee
from reinproof_train.loop import Checkpoint, derive_seed, run_phase
from reinproof_train.method import Figures, Task
from reinproof_train.replay_buffer import ReplayBuffer
from reinproof_train.trained import Progress, Trained

_PROGRESS_STEPS = 100


def run_session(
    config: Config,
    config_path: Path,
    out: Path,
    checkpoints: Path,
    device: str,
    workers: Workers,
    progress: Progress,
) -> Trained:
    spec = _read_spec(config, config_path)
    models = _model_paths(spec, out)
    require_device(device)
    with on_one_thread(), torch.random.fork_rng(devices=[]):
        task = _inspect(spec, config, workers)
        torch.manual_seed(derive_seed(config.seed))
        trainee = _trainee_for(config.phase[0])(task, config, config_path, device)
        for folder in (checkpoints, *(path.parent for path in models)):
            require_writable_folder(folder, "choose another with --out or --checkpoints")

        buffer = ReplayBuffer(device)
        figures: Figures = {}
        for index, phase in enumerate(config.phase):
            label = f"phase {index + 1} of {len(config.phase)}: {phase.method}"

            def report(fraction: float, label: str = label) -> None:
                progress(label, math.floor(fraction * _PROGRESS_STEPS), _PROGRESS_STEPS)

            seed = derive_seed(config.seed, index)
            torch.manual_seed(seed)
            method = trainee.method(phase).to(device)
            checkpoint = Checkpoint(checkpoints, _checkpoint_key(task, config, index))
            figures |= run_phase(method, phase.rounds, seed, buffer, checkpoint, workers, report)
        for path, content in zip(models, trainee.export(), strict=True):
            write_file(path, content)
    ready = out / spec.path.name
    if ready.resolve() != spec.path.resolve():
        write_file(ready, spec.text.encode())
    return Trained(ready, models, figures, tuple(_remarks(config, figures)))


def _remarks(config: Config, figures: Figures) -> Iterator[str]:
    if "best return" in figures:
        yield f"The best return on the map is {figures['best return']:.4g}."
    crashes = f", and {figures['crashes']:.0%} crashed" if "crashes" in figures else ""
    yield (
        f"The last training episodes returned {figures['return']:.4g} on average{crashes}. That is not the "
        "model's return: they explore, and a teacher may have played them. `lint` and `check` measure it."
    )
    if "loss" in figures:
        yield f"The last round's mean loss was {figures['loss']:.4g}."
    if all(isinstance(phase, StateDqn) for phase in config.phase):
        yield "Warning: state-dqn leaves perception untrained. Add a perception phase."


def _trainee_for(first: Phase) -> type[ControlTrainee | DrivingTrainee | GameTrainee]:
    if isinstance(first, ControlPhase):
        return ControlTrainee
    return GameTrainee if isinstance(first, GamePhase) else DrivingTrainee


def _read_spec(config: Config, config_path: Path) -> Spec:
    spec = spec_of(config, config_path)
    if not isinstance(spec, Spec):
        raise config_error(config_path, "spec", f"{spec.path} is a VNN-LIB query, which has no simulator")
    return spec


def _model_paths(spec: Spec, out: Path) -> tuple[Path, ...]:
    paths: list[Path] = []
    for stage in spec.policy:
        if isinstance(stage, Network):
            path = out / stage.file
            if path.suffix != ".onnx" or not path.resolve().is_relative_to(out.resolve()) or path in paths:
                raise InputError(
                    "a network to be trained needs an .onnx file of its own, at or below the spec's folder",
                    stage.place,
                )
            if stage.output or stage.declaration:
                raise InputError("the trainer names and shapes a network's tensors itself", stage.place)
            paths.append(path)
    return tuple(paths)


def _inspect(spec: Spec, config: Config, workers: Workers) -> Task:
    facts = inspect_simulator(spec.environment, workers)
    if spec.backend != "reach":  # whose claim is about the equations, which have no time limit
        facts.require_horizon(spec.query.horizon, spec.query.place)
    if spec.environment.id == EQUATIONS_ID and dynamics_of(spec.environment).reward is None:
        cause = "the equations give no reward to train on: add (reward TERM) to declare-dynamics"
        raise InputError(cause, spec.environment.place)
    if facts.observation_space.shape is None:
        raise InputError("the observation must be one array", spec.environment.place)
    for_each_sensor(spec.perturbation.errors or 1.0, facts.observation_space.shape)  # checks the length
    by_key = any(isinstance(it, ForKey) or (isinstance(it, History) and it.along) for it in spec.policy)
    if spec.environment.policy_states or (by_key and getattr(facts.observation_space, "shapes", None)):
        raise InputError(f"{spec.path}: the trainers take a flat observation, with no keys, masks or states")
    decoder = action_decoder(
        next(stage for stage in spec.policy if isinstance(stage, Action)), facts.action_space
    )
    # A safety claim looks a few steps ahead, but its policy has to drive whole episodes.
    steps = spec.query.horizon if isinstance(spec.query, RewardQuery) else facts.time_limit
    steps = steps or (STEPS_WITHOUT_A_LIMIT if spec.query.horizon == UNBOUNDED else spec.query.horizon)
    if decoder.choices not in (None, decoder.size) or len(getattr(decoder, "heads", ())) > 1:
        raise InputError(f"{spec.path}: the trainers need one score for each action, and (action argmax)")
    planner = config.planner if any(isinstance(phase, PlannerPhase) for phase in config.phase) else None
    learns_by_td = any(isinstance(phase, StateDqn) for phase in config.phase)
    return Task(spec, decoder, facts.observation_space.shape, steps, planner, learns_by_td)


def _checkpoint_key(task: Task, config: Config, index: int) -> object:
    """Everything that determines the state after this phase."""
    spec = task.spec
    query = spec.query
    reward_query = replace(query, at_least=0, episodes=0, seed=0) if isinstance(query, RewardQuery) else None
    problem = (spec.environment, spec.policy, spec.perturbation, reward_query, task.steps)
    return (
        version("reinproof"),
        problem,
        config.seed,
        config.network,
        task.planner,
        task.learns_by_td,
        config.phase[: index + 1],
    )
