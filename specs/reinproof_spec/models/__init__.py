"""ONNX models: reading, running, and translating to the graph form."""

from reinproof_spec.models.model import Model, ModelFile, load_model

__all__ = ["Model", "ModelFile", "load_model"]
