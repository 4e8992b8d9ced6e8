"""The verifier's table of back ends. A new back end is one package, and one entry here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from reinproof_verify.falsification import statement as falsification
from reinproof_verify.median import statement as median
from reinproof_verify.network import statement as network
from reinproof_verify.reach import statement as reach
from reinproof_verify.reward import statement as reward
from reinproof_verify.safety import statement as safety

if TYPE_CHECKING:
    from reinproof_spec.language.spec import NetworkQuery, Spec
    from reinproof_spec.simulators import SimulatorFacts
    from reinproof_verify.claim import Stated


@dataclass(frozen=True)
class Backend:
    """`sentence` and `assumptions` take the kind of spec that is dispatched to this back end.

    `check` names the `checks.Check` of its evidence. It is imported on first use, so that printing a
    claim loads no numerical library.
    """

    sentence: Callable[[Any, Stated], str]
    assumptions: Callable[[Any, Any], tuple[str, ...]]
    check: str
    has_simulator: bool = True


BACKENDS = {
    "tasc": Backend(safety.sentence, safety.assumptions, "reinproof_verify.safety.check:check_tasc"),
    "median-smoothing": Backend(
        median.sentence, median.assumptions, "reinproof_verify.median.check:check_median"
    ),
    "receps": Backend(reward.sentence, reward.assumptions, "reinproof_verify.reward.check:check_reward"),
    "reach": Backend(reach.sentence, reach.assumptions, "reinproof_verify.reach.check:check_reach"),
    "falsification": Backend(
        falsification.sentence,
        falsification.assumptions,
        "reinproof_verify.falsification.check:check_falsification",
    ),
    "network": Backend(
        network.sentence,
        network.assumptions,
        "reinproof_verify.network.check:check_network",
        has_simulator=False,
    ),
}

_DOUBTS = {
    "never-met": "Random play never met the states to avoid, so they may be out of any policy's reach.",
    "one-start": "Every reset that was tried looked the same, so there may be only one start.",
}


def summarize(spec: Spec | NetworkQuery, stated: Stated) -> str:
    """The claim in one line, with the requirement that it is held to and the conditions that it rests on."""
    doubts = (text for doubt, text in _DOUBTS.items() if doubt in stated.claim.doubts)
    return " ".join([BACKENDS[spec.backend].sentence(spec, stated), *doubts])


def assumptions_for(spec: Spec | NetworkQuery, facts: SimulatorFacts | None) -> tuple[str, ...]:
    """What the claim takes for granted. `facts` describes the spec's simulator, if it has one."""
    return BACKENDS[spec.backend].assumptions(spec, facts)
