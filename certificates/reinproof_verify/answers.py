"""The four answers of a verification, and the one way in which a check fails.

Every rule of the verifier is a call of `require` or `require_each`, made in the process that called
`verify`. Worker processes only compute. A condition says what must be true, so a NaN fails it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from reinproof_spec.arrays import Booleans
from reinproof_spec.errors import InputError, ReinproofError, RunError
from reinproof_verify.claim import Claim

QUESTIONS = ("signer", "subject", "evidence", "replay")


@dataclass(frozen=True)
class Answer:
    """`holds` is None where the question was not reached, was only sampled, or stayed undecided."""

    holds: bool | None = None
    detail: str = "not checked"


@dataclass(frozen=True)
class Verification:
    """`claim` is None unless a trusted key signed it. `message` is the cause when `valid` is not True."""

    valid: bool | None
    claim: Claim | None
    message: str
    summary: str = ""  # the claim in one sentence, if it is valid
    signer: Answer = Answer()
    subject: Answer = Answer()
    evidence: Answer = Answer()
    replay: Answer = Answer()
    differences: tuple[str, ...] = ()  # the versions that it was made with, where this machine has others

    @property
    def answers(self) -> dict[str, Answer]:
        return {question: getattr(self, question) for question in QUESTIONS}


class InvalidError(InputError):
    """The certificate is wrong. Unless a subclass says otherwise, its evidence is at fault."""

    question = "evidence"
    rests_on_replay = False
    """Whether an honest certificate could have this fault on another version of its simulator."""


class SignerError(InvalidError):
    question = "signer"


class SubjectError(InvalidError):
    question = "subject"


class ReferenceReplayError(SubjectError):
    """The policy does not act as the recorded agent did, on the observations that the replay gave."""

    rests_on_replay = True


class ReplayError(InvalidError):
    question = "replay"
    rests_on_replay = True


class FreshSampleError(ReplayError):
    """The evidence replays, but a sample of the auditor's own contradicts it."""

    rests_on_replay = False


class ReplayedBoundError(InvalidError):
    """A bound does not hold around an observation that the replay gave."""

    rests_on_replay = True


class MissingModelError(InputError):
    """The auditor gave no file for a network, and none beside the certificate has its digest."""


class CannotReplayError(RunError):
    """This machine's simulator is not the certificate's, so the evidence can be judged neither way."""


def require(condition: object, message: str, error: type[ReinproofError] = InvalidError) -> None:
    if not condition:
        raise error(message)


def require_each(
    conditions: Booleans, message: Callable[[int], str], error: type[ReinproofError] = InvalidError
) -> None:
    """Every entry must be true. `message` receives the index of the first row that has a false one."""
    if not conditions.all():
        raise error(message(int(np.argwhere(~conditions)[0, 0])))
