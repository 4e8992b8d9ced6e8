"""What a policy's stages do."""

from reinproof_spec.policy.pipeline import Policy

__all__ = ["Policy"]
