"""Exit statuses."""

from collections.abc import Iterable
from enum import IntEnum


class Status(IntEnum):
    """An exit status."""

    PASSED = 0
    FAILED = 1
    ERROR = 2
    UNKNOWN = 3


def worst(statuses: Iterable[Status]) -> Status:
    return min(
        statuses,
        key=(Status.ERROR, Status.FAILED, Status.UNKNOWN, Status.PASSED).index,
        default=Status.PASSED,
    )
