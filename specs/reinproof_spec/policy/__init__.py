"""What a policy's stages do, in batches for certificates and one step at a time for deployment."""

from reinproof_spec.policy.deployment import DeployedPolicy, load_policy
from reinproof_spec.policy.pipeline import Policy

__all__ = ["DeployedPolicy", "Policy", "load_policy"]
