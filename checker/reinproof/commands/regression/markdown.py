"""A summary for a pull request."""

from collections import Counter
from collections.abc import Sequence

from reinproof.commands.regression.comparison import Comparison, brief
from reinproof.output.escapes import markdown_code


def markdown_summary(comparisons: Sequence[Comparison]) -> str:
    counts = Counter(comparison.change for comparison in comparisons)
    lines = [
        f"### reinproof: {', '.join(f'{count} {change}' for change, count in counts.most_common())}",
        "",
        "| spec | baseline | now | change |",
        "|-|-|-|-|",
    ]
    for it in comparisons:
        change = f"**{it.change}**" if it.status else it.change
        cells = (markdown_code(it.result.spec), brief(it.baseline), brief(it.result.claim), change)
        lines.append(f"| {' | '.join(cells)} |")
    lines.append("")
    lines += [
        f"- {markdown_code(it.result.spec)}: {markdown_code(it.reason)}" for it in comparisons if it.status
    ]
    return "\n".join(lines) + "\n"
