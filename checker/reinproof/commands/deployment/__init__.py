"""`load_policy`: the policy that a certificate covers, in the user's own loop."""

from reinproof.commands.deployment.policy import DeployedPolicy, load_policy

__all__ = ["DeployedPolicy", "load_policy"]
