"""Which files `replay` may write. A recording of the agent is a .npz too, and must never be lost."""

from pathlib import Path

from reinproof_spec.errors import InputError

MARK = "reinproof_trace"
"""Every file that `replay` writes holds this word: as an array's name, or as a picture's comment."""
_SUFFIXES = (".npz", ".gif", ".png")


def require_output(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(
            f"{path}: end the name in .npz for arrays, .gif for an animation, or .png for frames"
        )
    if not is_replaceable(path):
        raise InputError(f"{path}: this exists, and `replay` did not write it; choose another name")


def is_replaceable(path: Path) -> bool:
    if not path.exists():
        return True
    if not path.is_file() or path.resolve().suffix.lower() not in _SUFFIXES:
        return False
    content = path.read_bytes()
    return not content or MARK.encode() in content
