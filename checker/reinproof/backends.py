"""The checker's table of back ends. The verifier's is `reinproof_verify.backends`."""

from collections.abc import Mapping

from reinproof.backend import Backend, Unverified
from reinproof.falsification import Falsification
from reinproof.median import MedianSmoothing
from reinproof.network import NetworkQueries
from reinproof.reach import Reach
from reinproof.receps import Receps
from reinproof.tasc import Tasc

BACKENDS: Mapping[str, Backend] = {
    "tasc": Tasc(),
    "median-smoothing": MedianSmoothing(),
    "receps": Receps(),
    "reach": Reach(),
    "falsification": Falsification(),
    "network": NetworkQueries(),
}


def describe_counterexample(certificate: Unverified) -> list[str]:
    """Nothing, unless the verdict is `violated`."""
    if certificate.contents.claim.verdict != "violated":
        return []
    return BACKENDS[certificate.spec.backend].describe_counterexample(certificate)
