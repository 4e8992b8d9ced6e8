"""A summary for a pull request."""

from collections import Counter
from collections.abc import Sequence

from reinproof.commands.regression.comparison import Comparison, brief_with_return
from reinproof.output.escapes import markdown_code


def markdown_summary(comparisons: Sequence[Comparison]) -> str:
    counts = Counter(comparison.finding for comparison in comparisons)
    lines = [
        f"### reinproof: {', '.join(f'{count} {change}' for change, count in counts.most_common())}",
        "",
        "| spec | baseline | now | change |",
        "|-|-|-|-|",
    ]
    for it in comparisons:
        change = f"**{it.finding}**" if it.status else it.finding
        cells = (
            markdown_code(it.result.spec),
            brief_with_return(it.baseline),
            brief_with_return(it.result.claim),
            change,
        )
        lines.append(f"| {' | '.join(cells)} |")
    lines.append("")
    for it in comparisons:
        if it.status:
            reason, *details = map(markdown_code, it.explanation)
            lines += [f"- {markdown_code(it.result.spec)}: {reason}", *(f"  - {line}" for line in details)]
    return "\n".join(lines) + "\n"
