"""Lengths of time in plain words."""

from reinproof_verify.wording import counted

_TIME_UNITS = ((86_400, "day"), (3_600, "hour"), (60, "minute"))


def duration(seconds: float) -> str:
    if seconds < 1:
        return "under a second"
    size, unit = next(((size, unit) for size, unit in _TIME_UNITS if seconds >= 2 * size), (1, "second"))
    return f"about {counted(round(seconds / size), unit)}"
