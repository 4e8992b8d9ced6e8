"""From a checkpoint to a model, a reference and the stages that join them."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal

from reinproof.commands.authoring.draft import Draft, Line
from reinproof.commands.authoring.sb3.agent import Agent, Env, find_wrappers
from reinproof.commands.authoring.sb3.checkpoint import Checkpoint, load_checkpoint, load_statistics
from reinproof.commands.authoring.sb3.export import action_kind, export_actor, input_sources, preprocessing
from reinproof.commands.authoring.study import Survey
from reinproof.commands.recording import recording_bytes
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import State
from reinproof_spec.simulators.adapters import adapter_for

_TRIAL_EPISODES = 3
_POOR_BY = 0.25  # of the mean return in training


@dataclass(frozen=True)
class Conversion:
    model: bytes
    recording: bytes
    draft: Draft


def convert(
    path: Path,
    survey: Survey,
    stats: Path | Literal[False] | None,
    frames: int,
    announce: Callable[[str], None],
) -> Conversion:
    """`stats` is False if the user says that no statistics are needed."""
    checkpoint = load_checkpoint(path)
    if stats is None and checkpoint.was_normalized:
        beside = next(_statistics_beside(path), "FILE")
        raise InputError(
            f"{path}: it was trained behind VecNormalize, so give the statistics with --stats {beside}. "
            "If only its rewards were normalised, pass --no-stats"
        )
    adapter = adapter_for(survey.environment)
    with closing(adapter.make(adapter.arguments)) as env:
        wrappers = find_wrappers(
            checkpoint, env, survey.environment.id, frames, load_statistics(stats) if stats else None
        )
        masks = _mask_states(checkpoint, survey)
        action = action_kind(checkpoint) + "".join(f" (mask {it.name})" for it in masks)
        draft = Draft(
            before=tuple(preprocessing(checkpoint, wrappers, env.observation_space)),
            clauses=tuple(input_sources(checkpoint)),
            after=(Line(f"(action {action})", f"as {checkpoint.algorithm}'s predict"),),
            states=masks,
        )
        agent = Agent(checkpoint, wrappers, env)
        model, recording = export_actor(checkpoint), recording_bytes(agent, env)
        for doubt in _doubts(checkpoint, agent, env) if stats is None else ():
            announce(f"{doubt} If it was trained behind VecNormalize, start again with --stats FILE.")
    return Conversion(model, recording, draft)


def _mask_states(checkpoint: Checkpoint, survey: Survey) -> tuple[State, ...]:
    if checkpoint.algorithm != "MaskablePPO":
        return ()
    if masks := tuple(state for state in survey.states if state.source == "action_masks"):
        return masks
    raise InputError(
        f"{checkpoint.path}: MaskablePPO needs the environment's action_masks(), which this one lacks. "
        "Register one that has it under an id of your own, and name that file with --import"
    )


def _doubts(checkpoint: Checkpoint, agent: Agent, env: Env) -> Iterator[str]:
    """Signs that the agent has statistics which were not given."""
    for file in _statistics_beside(checkpoint.path):
        yield f"{file} lies beside the checkpoint, and was not opened."
    if episodes := checkpoint.training_episodes:
        steps, trained = int(max(it["l"] for it in episodes)), fmean(it["r"] for it in episodes)
        here = fmean(_return(agent, env, seed, steps) for seed in range(_TRIAL_EPISODES))
        if here < trained - _POOR_BY * abs(trained) and here <= min(it["r"] for it in episodes):
            yield f"The agent's mean return is {here:.4g} here, and was {trained:.4g} in training."


def _return(agent: Agent, env: Env, seed: int, steps: int) -> float:
    (observation, _), total = env.reset(seed=seed), 0.0
    agent.reset()
    for _ in range(steps):
        action = agent(observation)
        observation, reward, terminated, truncated, _ = env.step(action if action.ndim else action.item())
        total += float(reward)
        if terminated or truncated:
            break
    return total


def _statistics_beside(checkpoint: Path) -> Iterator[Path]:
    """By name alone, as the library's callback, its manual and the RL Zoo save them."""

    def owner(path: Path) -> str:
        return re.sub(r"vec_?normalize|stats|[._-]", "", path.stem.lower())

    folder = checkpoint.parent
    for file in sorted([*folder.glob("*.pkl"), *(folder / checkpoint.stem).glob("*.pkl")]):
        if re.search("normalize|stats", file.stem.lower()) and owner(file) in ("", owner(checkpoint)):
            yield file
