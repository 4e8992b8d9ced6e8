"""The rows that benchmarks report."""

from dataclasses import dataclass

HEADER = "| work | peer | the peer's | ours | ratio | remark |\n|-|-|-|-|-|-|"


@dataclass(frozen=True)
class Row:
    """One comparison, with both sides measured in the same run."""

    work: str
    peer: str
    peer_figure: str
    our_figure: str
    ratio: float | None  # above 1 in our favour; None where there is no peer
    remark: str = ""

    def __str__(self) -> str:
        ratio = "" if self.ratio is None else f"{self.ratio:.3g}"
        cells = (self.work, self.peer, self.peer_figure, self.our_figure, ratio, self.remark)
        return f"| {' | '.join(cells)} |"
