"""`init`: tries a policy out, and only then writes its files, all of them or none."""

import importlib.util
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from reinproof.commands.authoring import exported_files
from reinproof.commands.authoring.inference import Hints, infer_draft
from reinproof.commands.authoring.questions import Kind, choose_question
from reinproof.commands.authoring.starter import starter_text
from reinproof.commands.authoring.study import Study, survey_simulator
from reinproof.commands.session import Session
from reinproof.output.files import create_file
from reinproof.preflight.reference import compared_steps
from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec
from reinproof_spec.models import load_model
from reinproof_spec.problem import Problem
from reinproof_spec.reference.recording import read_recording
from reinproof_spec.simulators.spaces import FlatObservations
from reinproof_spec.user_modules import import_user_module
from reinproof_verify.wording import agent_comparison


@dataclass(frozen=True)
class StarterWriter:
    session: Session
    path: Path  # of the spec
    env_id: str
    options: Sequence[str]
    question: Kind | None

    def from_model(self, source: Path, hints: Hints) -> None:
        _require_free([self.path])
        pool = self.session.pool
        with _without_places():
            survey = survey_simulator(self.env_id, self.options, pool)
            try:
                draft, model = infer_draft(source, survey.facts, survey.states, hints)
            except InputError as error:
                if not isinstance(survey.facts.observation_space, FlatObservations):
                    raise
                # The model may take a discrete observation's index, in place of its one-hot vector.
                survey = survey_simulator(self.env_id, self.options, pool, indices=True)
                try:
                    draft, model = infer_draft(source, survey.facts, survey.states, hints)
                except InputError:
                    raise error from None
            study = Study(survey, draft, model, pool)
            text = starter_text(study, choose_question(study, self.question), self.path)
        _create_all({self.path: parse_spec(text, self.path).text.encode()})

    def from_checkpoint(
        self, source: Path, stats: Path | Literal[False] | None, frames: int, announce: Callable[[str], None]
    ) -> None:
        model_file, reference = exported_files(self.path)
        _require_free([self.path, model_file, reference])
        if self.path in (model_file, reference):
            raise InputError(f"{self.path}: --out names the spec, so end it in .rlspec")
        if not importlib.util.find_spec("stable_baselines3"):
            raise InputError(
                f"{source}: a checkpoint needs the sb3 extra: `pip install stable-baselines3 sb3-contrib`"
            )
        pool = self.session.pool
        pool.warm()  # while this process imports torch
        from reinproof.commands.authoring.sb3.conversion import convert

        with _without_places(), TemporaryDirectory() as name:
            survey = survey_simulator(self.env_id, self.options, pool)
            for module in self.session.imports:  # the agent and its simulator run in this process
                import_user_module(str(module))
            converted = convert(source, survey, stats, frames, announce)
            files, folder = {model_file: converted.model, reference: converted.recording}, Path(name)
            for file, content in files.items():
                (folder / file.name).write_bytes(content)
            draft = replace(converted.draft, reference=reference.name)
            model = load_model(draft.network(model_file.name), folder / model_file.name)
            study = Study(survey, draft, model, pool)
            text = starter_text(study, choose_question(study, self.question), folder / self.path.name)
            spec = parse_spec(text, self.path)
            recording = replace(read_recording(folder / reference.name), path=source)
            if not compared_steps(Problem(spec, {model.network.name: model}), recording, pool):
                announce(agent_comparison(0))
        _create_all(files | {self.path: spec.text.encode()})


@contextmanager
def _without_places() -> Iterator[None]:
    """Errors must not point into the draft's text, which is in no file yet."""
    try:
        yield
    except InputError as error:
        raise InputError(error.message) from error.__cause__


def _require_free(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.exists() or path.is_symlink():
            raise InputError(f"{path}: this file exists; delete it, or choose another name with --out")


def _create_all(files: Mapping[Path, bytes]) -> None:
    with ExitStack() as undo:
        for path, content in files.items():
            try:
                create_file(path, content)
            except FileExistsError:
                _require_free([path])
                raise
            undo.callback(path.unlink)
        undo.pop_all()
