"""Worker processes with pinned numerics, on this machine or on a Ray cluster."""

from reinproof_spec.workers.pool import Workers
from reinproof_spec.workers.user_code import import_user_module

__all__ = ["Workers", "import_user_module"]
