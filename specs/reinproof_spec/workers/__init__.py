"""Worker processes with pinned numerics, on this machine or on a Ray cluster."""

from reinproof_spec.workers.pool import Workers
from reinproof_spec.workers.user_code import import_user_module
from reinproof_spec.workers.waiting import StoppedError, wait_for

__all__ = ["StoppedError", "Workers", "import_user_module", "wait_for"]
