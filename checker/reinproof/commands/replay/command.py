"""From a certificate to its counterexample, and the files that hold it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack, cast

from reinproof.backend import Unverified
from reinproof.backends import BACKENDS
from reinproof.commands.inspection import read_one
from reinproof.commands.replay import text
from reinproof.commands.replay.arrays import arrays_of, as_npz
from reinproof.commands.replay.outputs import is_replaceable, require_output
from reinproof.commands.replay.pictures import render
from reinproof.commands.session import Session, SessionOptions
from reinproof.commands.subjects import load_covered
from reinproof.output.files import PathLike, Paths, as_paths, write_file
from reinproof.playback.values import Playback, Witness
from reinproof.playback.wording import story
from reinproof_spec.arrays import Array
from reinproof_spec.errors import InputError, ReinproofError
from reinproof_spec.language.spec import Spec


@dataclass
class Replay:
    """A certificate's counterexample, played again. Nothing in it is verified."""

    certificate: Unverified
    counterexample: Playback | Witness
    files: list[Path] = field(default_factory=list)
    no_animation: str | None = None  # why none was written beside the arrays

    @property
    def arrays(self) -> dict[str, Array]:
        """What a .npz file holds."""
        return arrays_of(self.counterexample, self.certificate.spec)

    def lines(self, *, all_steps: bool = False) -> list[str]:
        """What the command prints."""
        if isinstance(found := self.counterexample, Witness):
            return text.witness_lines(found, all_steps)
        spec = cast(Spec, self.certificate.spec)
        sentences = story(found, spec, self.certificate.contents.claim.verdict)
        return [*sentences, *text.other_seeds(found), "", *text.step_lines(found, all_steps)]


def replay(
    certificate: PathLike,
    out: Paths = (),
    *,
    seed: int | None = None,
    spec: PathLike | None = None,
    **options: Unpack[SessionOptions],
) -> Replay:
    """Play a certificate's counterexample again. This does not verify it.

    out: files to write: .npz arrays, a .gif animation or a .png of some frames. Arrays alone get an animation
        beside them, if the simulator renders. Only a file that `replay` wrote is ever replaced.
    seed: the counterexample from this seed, in place of the smallest attack or the worst episode.
    spec: your own copy of the spec, which names the models. Without it they are found as `verify` finds them.
    See `Session` for the other options.
    """
    paths = as_paths(out)
    for path in paths:
        require_output(path)
    with Session(**options) as session:
        shown = read_one(session.bundles, Path(certificate))
        models = load_covered(session, shown.path, shown.contents, spec).models
        try:
            found = BACKENDS[shown.spec.backend].playback(shown, session.pool, models, seed)
        except InputError as error:
            raise InputError(f"{shown.path}: {error}") from error
        if found is None:
            verdict = shown.contents.claim.verdict
            raise InputError(f"{shown.path}: it holds no counterexample to replay. Its verdict is {verdict}")
        result = Replay(shown, found)
        contents = {path: _content(result, path, session) for path in paths}
        for path, content in contents.items():
            write_file(path, content)
            result.files.append(path)
        if isinstance(found, Playback) and {path.suffix.lower() for path in paths} == {".npz"}:
            _animate(result, paths[0].with_suffix(".gif"), session)
    return result


def _content(result: Replay, path: Path, session: Session) -> bytes:
    suffix, spec = path.suffix.lower(), result.certificate.spec
    if suffix == ".npz":
        return as_npz(result.arrays)
    if not isinstance(spec, Spec):
        raise InputError(f"{path}: a VNN-LIB query has no simulator to draw. Write a .npz file")
    session.progress("rendering", 0, None)
    found = cast(Playback, result.counterexample)
    return session.pool.submit(render, spec.environment, found, suffix == ".gif").result()


def _animate(result: Replay, path: Path, session: Session) -> None:
    """Write the animation beside the arrays. It was not asked for, so failing to render is no error."""
    if not is_replaceable(path):
        result.no_animation = f"{path} exists, and `replay` did not write it"
        return
    try:
        content = _content(result, path, session)
    except ReinproofError as error:
        result.no_animation = str(error)
    else:
        write_file(path, content)
        result.files.append(path)
