"""onnxruntime, on one thread, with its failures turned into ours."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import onnxruntime

from reinproof_spec.arrays import Array
from reinproof_spec.errors import InputError, RunError


class Session:
    def __init__(self, model: bytes, *, optimize: bool = True) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        options.add_session_config_entry("session.load_model_format", "ONNX")
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            self._session = onnxruntime.InferenceSession(
                model, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # onnxruntime's exceptions share no narrower base
            raise InputError(f"onnxruntime cannot load the model: {error}") from None

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Array]) -> list[Array]:
        try:
            return self._session.run(outputs, feeds)
        except Exception as error:
            raise RunError(f"onnxruntime cannot run the model: {error}") from None


@lru_cache(maxsize=16)
def shared_session(model: bytes) -> Session:
    """A worker receives the same model with every task, and loads it once."""
    return Session(model)
