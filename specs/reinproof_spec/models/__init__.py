"""ONNX models: reading, running, and translating to the graph form."""

from pathlib import Path

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Network
from reinproof_spec.models.inputs import ModelInput
from reinproof_spec.models.model import Model, ModelFile, about

__all__ = ["Model", "ModelFile", "ModelInput", "load_model"]


def load_model(network: Network, path: Path) -> Model:
    """Read a model once, or raise InputError with the cause and the way out."""
    from reinproof_spec.models.loading import load  # late, since it brings onnx

    with about(network, path):
        try:
            return load(network, Path(path))
        except UnicodeDecodeError:
            raise InputError("a name in the model is not UTF-8 text. Export the model again") from None
