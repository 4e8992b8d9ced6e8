"""Keeping other people's text as text, in terminals, XML and Markdown."""

import re


def printable(text: object) -> str:
    """One line in which each control, direction mark or undecodable byte is spelt out, as `\\x1b` is."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def printable_lines(text: object) -> list[str]:
    return [printable(line.expandtabs()) for line in str(text).replace("\r\n", "\n").split("\n")]


def markdown_code(text: object) -> str:
    """A code span that is safe in a table cell. Unlike escaped text, it makes no link or @mention."""
    line = printable(text)
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    # Renderers differ on whether an escaped bar ends the cell, so none is written.
    return f"{fence} {line.replace('|', chr(92) + 'x7c')} {fence}"
