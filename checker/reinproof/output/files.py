"""Writing files so that a reader, a crash or a full disk never meets half of one."""

import os
import secrets
from collections.abc import Callable, Iterable
from pathlib import Path

from reinproof_spec.compression import unpacked_name
from reinproof_spec.errors import InputError, RunError

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]  # one file or several
_INPUT_SUFFIXES = (".rlspec", ".vnnlib", ".onnx", ".onnx.data", ".cert.json", ".key", ".pub")


def as_paths(files: Paths) -> list[Path]:
    return [Path(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]


def write_file(path: Path, content: bytes) -> None:
    """Replace `path` in one step. If that fails, it keeps what it held."""
    if _is_stream(path):
        _write_to_stream(path, content)
    else:
        replace_file(path.resolve(), content)


def replace_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Like `write_file`, but whatever has this name is replaced, even a link."""
    _publish(path, content, mode, os.replace)


def create_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Make `path` appear whole, or raise FileExistsError. Of several racing callers, one wins."""
    _publish(path, content, mode, os.link)


def write_output(path: Path, content: bytes) -> None:
    """Write a page or a table. `--junit a.rlspec b.rlspec` is a forgotten name, and must not cost a spec."""
    if unpacked_name(path).name.lower().endswith(_INPUT_SUFFIXES):
        raise InputError(f"{path}: this is the name of a spec, model, key or certificate; choose another")
    write_file(path, content)


def start_output(path: Path | None, unfinished: bytes) -> None:
    """Say "unfinished" first, so that a command that dies does not leave an earlier run's passes behind."""
    if path and not _is_stream(path):
        write_output(path, unfinished)


def require_writable_folder(folder: Path, way_out: str) -> None:
    """Make the folder now, so that long work does not end with nowhere to go."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot make this folder: {error.strerror}; {way_out}") from error
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{folder}: cannot write in this folder; {way_out}")


def _publish(path: Path, content: bytes, mode: int, give_name: Callable[[Path, Path], None]) -> None:
    require_writable_folder(path.parent, f"choose another place for {path.name}")
    draft = path.parent / f".reinproof-{secrets.token_hex(8)}.draft"
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        give_name(draft, path)
    except FileExistsError:
        raise
    except OSError as error:
        raise RunError(f"{path}: cannot write: {error.strerror}") from error
    finally:
        draft.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


def _write_to_stream(path: Path, content: bytes) -> None:
    """A device or a pipe, such as /dev/null, must be written to and not replaced."""
    try:
        path.write_bytes(content)
    except OSError as error:
        raise RunError(f"{path}: cannot write: {error.strerror}") from error
