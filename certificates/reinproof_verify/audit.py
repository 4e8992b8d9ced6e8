"""One verification in progress: what the auditor asked for, and the answers so far."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from reinproof_spec.arrays import Integers
from reinproof_spec.errors import InputError
from reinproof_spec.executors import Executor
from reinproof_verify.answers import Answer, InvalidError, require
from reinproof_verify.claim import Claim

Progress = Callable[[str, int, int | None], None]


@dataclass(frozen=True)
class Audit:
    workers: Executor
    sample: int | None
    fresh: bool
    progress: Progress
    answers: dict[str, Answer] = field(default_factory=dict)

    def choose(self, count: int) -> Integers:
        """Which of `count` episodes to replay: all, or a sample that the signer cannot have foreseen."""
        if self.sample is None:
            return np.arange(count)
        return np.sort(np.random.default_rng().choice(count, min(self.sample, count), replace=False))


def require_figures(claim: Claim, **expected: object) -> None:
    for name, value in expected.items():
        actual = getattr(claim, name)
        require(
            actual == value, f"the claim's {name} is {actual}, but the spec and the evidence give {value}"
        )


@contextmanager
def blame(fault: type[InvalidError]) -> Iterator[None]:
    """Input that came from the certificate is not the auditor's to mend: it makes the certificate invalid."""
    try:
        yield
    except InvalidError:
        raise
    except InputError as error:
        raise fault(str(error)) from error
