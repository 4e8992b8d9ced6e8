"""The errors that the API raises."""

from reinproof_spec.errors import InputError, ReinproofError, RunError

__all__ = ["InputError", "ReinproofError", "RunError"]
