"""onnxruntime, on one thread, with its failures turned into ours."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import onnxruntime
from onnxruntime import GraphOptimizationLevel as Level

from reinproof_spec.arrays import Array
from reinproof_spec.errors import InputError, RunError

__all__ = ["Level", "Runnable", "Session"]

_LARGE_WEIGHT_BYTES, _LARGE_MODEL_BYTES = 2**20, 2**24


def _load_failure(message: str) -> str:
    """By default, the onnx package may stamp a model with versions that onnxruntime does not know yet."""
    if newest := re.search(r"is till opset (\d+)", message):
        return (
            f"its opset is newer than {newest[1]}. Export it with an earlier one: opset_version in "
            "torch.onnx.export, or opset_imports in onnx.helper.make_model"
        )
    if newest := re.search(r"max supported IR version: (\d+)", message):
        return (
            f"its IR version is newer than {newest[1]}. Set model.ir_version = {newest[1]} before saving it"
        )
    return message.strip()


class Session:
    def __init__(
        self, model: bytes | Path, level: Level = Level.ORT_ENABLE_ALL, save_to: Path | None = None
    ) -> None:
        """With `save_to`, it writes the optimised model there, and its large weights beside it."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        options.add_session_config_entry("session.load_model_format", "ONNX")
        options.graph_optimization_level = level
        if save_to:
            options.optimized_model_filepath = str(save_to)
            external = "session.optimized_model_external_initializers"
            options.add_session_config_entry(f"{external}_file_name", f"{save_to.name}.data")
            options.add_session_config_entry(f"{external}_min_size_in_bytes", str(_LARGE_WEIGHT_BYTES))
        if save_to or isinstance(model, Path):  # for a few runs, a packed copy of each weight does not pay
            options.add_session_config_entry("session.disable_prepacking", "1")
        try:
            self._session = onnxruntime.InferenceSession(
                model, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # onnxruntime's exceptions share no narrower base
            raise InputError(f"onnxruntime cannot load the model: {_load_failure(str(error))}") from None

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Array]) -> list[Array]:
        try:
            return self._session.run(outputs, feeds)
        except Exception as error:
            raise RunError(f"onnxruntime cannot run the model: {error}") from None


@dataclass(frozen=True, repr=False)
class Runnable:
    """A serialised ONNX model, and the names of the outputs that we use."""

    content: bytes
    outputs: tuple[str, ...]
    file: str  # for messages
    was_sent: bool = False  # by another process

    def __call__(self, feeds: Mapping[str, Array]) -> list[Array]:
        try:
            return self._session.run(self.outputs, feeds)
        except RunError as error:
            raise RunError(f"{self.file}: {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Runnable, (self.content, self.outputs, self.file, True)

    @cached_property
    def _session(self) -> Session:
        """A large model's session is freed with the model, unless the model will be sent again."""
        is_shared = self.was_sent or len(self.content) < _LARGE_MODEL_BYTES
        return _shared_session(self.content) if is_shared else Session(self.content)


@lru_cache(maxsize=8)
def _shared_session(model: bytes) -> Session:
    """A worker receives the same model with every task, and loads it once."""
    return Session(model)
