"""Reads a recording once, so that what is hashed is what is replayed (docs/format/reference.md)."""

import hashlib
import io
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError

import numpy as np

from reinproof_spec.arrays import Array
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import NetworkQuery, Spec
from reinproof_spec.limits import MAX_REFERENCE_BYTES, MAX_REFERENCE_STEPS

ARRAYS = ("seeds", "lengths", "observations", "actions")
_DAMAGE = (zipfile.BadZipFile, zlib.error, TokenError, ArithmeticError, EOFError, RuntimeError, SyntaxError)


@dataclass(frozen=True, eq=False)
class Episode:
    """From `reset(seed=seed)`, the agent answered each observation with the action in the same row."""

    seed: int
    observations: Array
    actions: Array


@dataclass(frozen=True, eq=False)
class Recording:
    path: Path
    sha256: str
    episodes: tuple[Episode, ...]


def declared_recording(spec: Spec | NetworkQuery) -> Recording | None:
    """The recording in the file that the spec names, if it declares one."""
    if isinstance(spec, NetworkQuery) or spec.reference is None:
        return None
    try:
        return read_recording(spec.path.parent / spec.reference.file)
    except InputError as error:
        raise InputError(error.message, spec.reference.place) from None


def read_recording(path: Path) -> Recording:
    try:
        if path.exists() and not path.is_file():
            raise ValueError("it is not a regular file")
        with path.open("rb") as file:
            content = file.read(min(path.stat().st_size, MAX_REFERENCE_BYTES + 1))
        episodes = _episodes(*_arrays(content))
    except OSError as error:
        raise InputError(f"{path}: cannot read the reference: {error.strerror}") from None
    except (*_DAMAGE, TypeError, ValueError) as error:
        raise InputError(f"{path}: this is not a recording from reinproof.record: {error}") from None
    return Recording(path, hashlib.sha256(content).hexdigest(), episodes)


def _arrays(content: bytes) -> list[Array]:
    if len(content) > MAX_REFERENCE_BYTES:
        raise ValueError(f"it is over the limit of {MAX_REFERENCE_BYTES:,} bytes")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sorted(archive.namelist()) != sorted(f"{name}.npy" for name in ARRAYS):
            raise ValueError(f"it must hold exactly the arrays {', '.join(ARRAYS)}")
        members = [archive.getinfo(f"{name}.npy") for name in ARRAYS]
        if sum(member.file_size for member in members) > MAX_REFERENCE_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MAX_REFERENCE_BYTES:,} bytes")
        return [_array(archive, member) for member in members]


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    """Unlike `numpy.load`, this allocates no more than the size that the archive declares."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{member.filename} is neither stored nor deflated")
    with archive.open(member) as packed:
        file = io.BytesIO(packed.read(member.file_size))
    np.lib.format.read_magic(file)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.kind not in "biuf":
        raise ValueError(f"{member.filename} holds {dtype}, and not plain numbers")
    array = np.frombuffer(file.read(), dtype).reshape(shape, order="F" if is_fortran else "C")
    if not np.isfinite(array).all():
        raise ValueError(f"{member.filename} holds NaN or infinity")
    return array


def _episodes(seeds: Array, lengths: Array, observations: Array, actions: Array) -> tuple[Episode, ...]:
    for name, column, least in (("seeds", seeds, 0), ("lengths", lengths, 1)):
        if column.ndim != 1 or column.dtype.kind not in "iu" or (column < least).any():
            raise ValueError(f"{name} must be a list of whole numbers, each at least {least}")
    if len(lengths) > MAX_REFERENCE_STEPS or (steps := sum(lengths.tolist())) > MAX_REFERENCE_STEPS:
        raise ValueError(f"it has more than the limit of {MAX_REFERENCE_STEPS:,} steps")
    if len(seeds) != len(lengths) or len(np.unique(seeds)) != len(seeds):
        raise ValueError("each episode needs a seed of its own")
    if not observations.shape[:1] == actions.shape[:1] == (steps,):
        raise ValueError(f"its episodes have {steps:,} steps, and each needs an observation and an action")
    ends = np.cumsum(lengths, dtype=np.int64).tolist()
    return tuple(
        Episode(seed, observations[end - length : end], actions[end - length : end])
        for seed, length, end in zip(seeds.tolist(), lengths.tolist(), ends, strict=True)
    )
