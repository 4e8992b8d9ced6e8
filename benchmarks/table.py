"""The rows that benchmarks report, and where their inputs are."""

from dataclasses import dataclass
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "specs" / "examples"
REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


@dataclass(frozen=True)
class Row:
    """One comparison, with both sides measured in the same run."""

    work: str
    peer: str
    peer_figure: str
    our_figure: str
    ratio: float
    target: str
    remark: str = ""
