"""Keeping other people's text as text, in Markdown."""

import re

from reinproof_verify.output.escapes import printable


def markdown_code(text: object) -> str:
    """A code span that is safe in a table cell. Unlike escaped text, it makes no link or @mention."""
    line = printable(text)
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    # Renderers differ on whether an escaped bar ends the cell, so none is written.
    return f"{fence} {line.replace('|', chr(92) + 'x7c')} {fence}"
