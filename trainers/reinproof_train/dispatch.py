"""From a config or a spec to the session that runs it. A fault in either file is found before torch loads."""

from pathlib import Path
from typing import cast

from reinproof.output.files import PathLike
from reinproof.workers import Workers
from reinproof_spec.compression import unpacked_name
from reinproof_spec.language.spec import Spec
from reinproof_train.config import Harden, config_error, is_spec, read_config, spec_of
from reinproof_train.hardening.scope import obstacle_to_hardening
from reinproof_train.trained import Examiner, Progress, Trained


def run_config(
    path: Path,
    out: PathLike | None,
    checkpoints: PathLike | None,
    device: str,
    workers: Workers,
    examiner: Examiner | None,
    progress: Progress,
) -> Trained:
    config = read_config(path)
    name = f"{unpacked_name(path).stem}-hardened" if is_spec(path) else path.stem
    folder = Path("runs", name) if out is None else Path(out)
    saved = folder / "checkpoints" if checkpoints is None else Path(checkpoints)
    if not isinstance(settings := config.phase[0], Harden):
        from reinproof_train.session import run_session

        return run_session(config, path, folder, saved, device, workers, progress)
    spec = spec_of(config, path)
    if obstacle := obstacle_to_hardening(spec):
        raise obstacle
    if examiner is None:
        raise config_error(path, "", "hardening needs the checker's search: call reinproof.train")
    from reinproof_train.hardening.session import harden

    return harden(cast(Spec, spec), settings, config.seed, folder, saved, device, workers, examiner, progress)
