"""Keeping other people's text as text, in a terminal or a log."""


def printable(text: object) -> str:
    """One line in which each control, direction mark or undecodable byte is spelt out, as `\\x1b` is."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def printable_lines(text: object) -> list[str]:
    return [printable(line.expandtabs()) for line in str(text).replace("\r\n", "\n").split("\n")]
