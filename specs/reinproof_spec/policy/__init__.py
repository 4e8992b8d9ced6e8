"""What a policy's stages do."""

from reinproof_spec.policy.fitted import FittedPolicy, fit_policy
from reinproof_spec.policy.pipeline import Policy

__all__ = ["FittedPolicy", "Policy", "fit_policy"]
