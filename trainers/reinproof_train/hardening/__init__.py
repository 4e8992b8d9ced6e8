"""Fine-tunes a user's own ONNX policy against its safety spec (docs/hardening.md)."""
