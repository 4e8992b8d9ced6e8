"""Reads a model and its external weights once, so that what is hashed is what runs."""

import hashlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError, Message

from reinproof_spec.compression import holds_more_than, is_packed, open_unpacked, unpacked_name
from reinproof_spec.errors import InputError
from reinproof_spec.limits import MAX_MODEL_BYTES
from reinproof_spec.models.model import ModelFile

_UNPACKED_ON_TRUST = 2**29  # a larger model is measured first, so that a bomb cannot fill the memory


class ReadModel(NamedTuple):
    proto: onnx.ModelProto  # with its external weights moved inside
    content: bytes  # the same, serialised
    files: tuple[ModelFile, ...]


def read_model(path: Path) -> ReadModel:
    content = _read(path, "the model", is_packed(path))
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise InputError(f"this is not an ONNX model, or it is cut short. {_hint(content)}")
    files: dict[str, bytes] = {}
    size = len(content)
    for tensor in _tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            size += _move_inside(tensor, path.parent, files)
            if size > MAX_MODEL_BYTES:
                raise InputError("the model and its weights exceed the limit of 2 GiB")
    named = [(unpacked_name(path).name, content), *sorted(files.items())]
    digests = tuple(ModelFile(name, hashlib.sha256(data).hexdigest()) for name, data in named)
    return ReadModel(model, model.SerializeToString() if files else content, digests)


def _hint(content: bytes) -> str:
    if content.startswith(b"version https://git-lfs"):
        return "It is a Git LFS pointer: run `git lfs pull`"
    if content.startswith(b"\x1f\x8b"):
        return "It is compressed: unpack it with gunzip, or end its name in .gz"
    if content.startswith(b"PK\x03\x04"):
        return (
            "It is a zip, as checkpoints are: use `reinproof init` (Stable-Baselines3) or torch.onnx.export"
        )
    return "Export the policy with torch.onnx.export"


def _read(path: Path, what: str, unpack: bool = False) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot read {what}: it is not a regular file")
        if path.stat().st_size <= MAX_MODEL_BYTES:
            content = _unpack(path) if unpack else path.read_bytes()
            if content is not None:
                return content
        raise InputError(f"cannot read {what}: it exceeds the limit of 2 GiB")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {what}: {getattr(error, 'strerror', error)}") from None


def _unpack(path: Path) -> bytes | None:
    """None if there are more than MAX_MODEL_BYTES."""
    with open_unpacked(path) as file:
        content = file.read(_UNPACKED_ON_TRUST)
        if len(content) < _UNPACKED_ON_TRUST:
            return content
        return None if holds_more_than(file, MAX_MODEL_BYTES) else file.read(MAX_MODEL_BYTES)


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Every tensor at any depth. One that was missed would let onnxruntime open a file unhashed."""
    if isinstance(message, onnx.TensorProto):
        yield message
    elif not isinstance(message, onnx.ValueInfoProto | onnx.StringStringEntryProto):
        for field, value in message.ListFields():
            if field.message_type is not None:
                for child in [value] if isinstance(value, Message) else value:
                    yield from _tensors(child)


def _move_inside(tensor: onnx.TensorProto, folder: Path, files: dict[str, bytes]) -> int:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    name = _name_within(folder, entries.get("location", ""))
    if name not in files:
        files[name] = _read(folder / name, f"its weights file {name!r}, which belongs beside it")
    try:
        start = int(entries.get("offset", 0))
        end = start + int(entries["length"]) if "length" in entries else len(files[name])
    except ValueError:
        raise InputError(f"the weights {tensor.name!r} have an offset or length that is no number") from None
    if not 0 <= start <= end <= len(files[name]):
        raise InputError(f"the weights file {name!r} is too short to hold {tensor.name!r}. Export it again")
    tensor.raw_data = files[name][start:end]
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    return end - start


def _name_within(folder: Path, location: str | bytes) -> str:
    if isinstance(location, str) and location.isprintable():
        relative, anywhere = PurePosixPath(location), PureWindowsPath(location)
        if relative.parts and not anywhere.anchor and ".." not in anywhere.parts:
            try:
                if (folder / relative).resolve().is_relative_to(folder.resolve()):
                    return str(relative)
            except (OSError, RuntimeError):
                pass  # a loop of links leads nowhere inside the folder
    raise InputError(
        f"its weights file {location!r} is outside the model's folder. Copy the file beside the model, or "
        "export with external_data=False"
    )
