"""The S-expression reader that specs and VNN-LIB queries share: one pass, and no recursion."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

from reinproof_spec.errors import InputError, Place
from reinproof_spec.limits import MAX_NESTING, MAX_SPEC_CHARACTERS, MAX_SPEC_TOKENS

# Zero-width spaces and typographic quotes come with text that is pasted from a page.
_BLANK = r"\s\ufeff\u200b"
_QUOTES = r'"\u201c\u201d'
_TOKEN = re.compile(
    rf"""(?:[{_BLANK}]+|;[^\r\n]*)*+
    (?: (?P<word>[^{_BLANK}{_QUOTES}()\[\],;]+)
      | (?P<open>[(\[])
      | (?P<close>[)\]])
      | (?P<comma>,)
      | (?P<string>"(?:[^"\r\n]+|"")*+" | [\u201c\u201d][^{_QUOTES}\r\n]*[{_QUOTES}])
      | (?P<quote>.)
      | (?P<end>\Z) )""",
    re.VERBOSE,
)
_LINE_END = re.compile(r"\r\n?|\n")
_NOT_TEXT = re.compile(r"[\x00\ud800-\udfff\ufffd]")
_LONGEST_QUOTED = 60


class Document:
    """A file's text, which turns offsets into lines and columns only when asked."""

    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self.text = text.removeprefix("\ufeff")

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(end.end() for end in _LINE_END.finditer(self.text))]

    @cached_property
    def _lines(self) -> list[str]:
        return _LINE_END.split(self.text)

    def place(self, offset: int) -> Place:
        line = bisect_right(self._line_starts, offset) - 1
        return Place(self.file, line + 1, offset - self._line_starts[line] + 1, self._lines[line])


@dataclass(slots=True)
class Node:
    document: Document
    offset: int

    @property
    def place(self) -> Place:
        return self.document.place(self.offset)

    def error(self, message: str) -> InputError:
        return InputError(message, self.place)

    def mismatch(self, expected: str, hint: str = "") -> InputError:
        return self.error(f"expected {expected}, but found {self}{hint}")


@dataclass(slots=True)
class Word(Node):
    """A name, an operator or a number."""

    text: str

    def __str__(self) -> str:
        return quoted(self.text)


@dataclass(slots=True)
class String(Node):
    text: str

    def __str__(self) -> str:
        return f"the string {quoted(self.text)}"


@dataclass(slots=True)
class Brackets(Node):
    """`[a, b]`: a shape, an index or a list."""

    items: list[Node]

    def __str__(self) -> str:
        return "a [...] list"


@dataclass(slots=True)
class Form(Node):
    """`(head a b)`."""

    head: str
    items: list[Node]

    def __str__(self) -> str:
        return f"({quoted(self.head)[1:-1]} ...)"

    def take(self, *required: str, optional: str = "") -> list[Node]:
        """The form's arguments, which the parameters name for the error if there are too few or too many."""
        most = len(required) + bool(optional)
        if len(required) <= len(self.items) <= most:
            return self.items
        usage = f"({' '.join([self.head, *required])})"
        if optional:
            usage += f" or {usage[:-1]} {optional})"
        if len(self.items) > most:
            raise self.items[most].error(f"{self.items[most]} is one argument too many: write {usage}")
        raise self.error(f"{required[len(self.items)]} is missing: write {usage}")


def quoted(text: str) -> str:
    """The user's text, made short and printable for a message."""
    return repr(text if len(text) <= _LONGEST_QUOTED else text[:_LONGEST_QUOTED] + "...")


def string_literal(text: str) -> str:
    """The text as a spec writes it. As in SMT-LIB, a quote is doubled and a backslash is itself."""
    if _LINE_END.search(text) or _NOT_TEXT.search(text):
        raise InputError(f"{quoted(text)} cannot be written in a spec, whose strings are one line of UTF-8")
    return '"' + text.replace('"', '""') + '"'


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: its near miss, or else what there is to choose from."""
    known = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word[:_LONGEST_QUOTED].lower(), known, n=1)
    if close:
        return f"; did you mean {quoted(known[close[0]])}?"
    if 0 < len(known) <= 16:
        return f"; choose from {', '.join(quoted(choice) for choice in known.values())}"
    return ""


def read_forms(document: Document) -> list[Form]:
    """The file's top-level forms."""
    if len(document.text) > MAX_SPEC_CHARACTERS:
        too_long = f"the file is longer than the limit of {MAX_SPEC_CHARACTERS:,} characters"
        raise InputError(too_long, Place(document.file, 1, 1))
    top = Form(document, 0, "top", [])
    current: Form | Brackets = top
    enclosing: list[Form | Brackets] = []
    for count, token in enumerate(_TOKEN.finditer(document.text)):
        kind = token.lastgroup or "end"
        text, offset = token[kind], token.start(kind)
        if count >= MAX_SPEC_TOKENS and text:
            raise Node(document, offset).error(f"the file has over the limit of {MAX_SPEC_TOKENS:,} tokens")
        if kind == "word" or kind == "string":
            if _NOT_TEXT.search(text):
                raise Node(document, offset).error("this is not UTF-8 text: save the file as UTF-8")
            if kind == "word" and isinstance(current, Form) and not current.head:
                current.head = text
                continue
            node: Node = (
                Word(document, offset, text)
                if kind == "word"
                else String(document, offset, text[1:-1].replace('""', '"'))
            )
        elif kind == "open":
            node = Form(document, offset, "", []) if text == "(" else Brackets(document, offset, [])
        elif kind == "close":
            _close(current, text, Node(document, offset), is_top=current is top)
            current = enclosing.pop()
            continue
        elif kind == "comma":
            node = _Comma(document, offset)
            if isinstance(current, Form):
                raise node.error(_STRAY_COMMA)
        elif kind == "quote":
            raise Node(document, offset).error("this string has no closing quote on its line")
        else:
            break
        if isinstance(current, Form) and not current.head:
            raise node.mismatch("a name after '('")
        if current is top and not isinstance(node, Form):
            raise node.mismatch("a form in parentheses", "; a comment begins with ';'")
        current.items.append(node)
        if isinstance(node, Form | Brackets):
            enclosing.append(current)
            current = node
            if len(enclosing) > MAX_NESTING:
                raise node.error(f"this is nested deeper than the limit of {MAX_NESTING} levels")
    if enclosing:
        raise current.error(f"{current} is never closed: add {_closer(current)!r}")
    return [form for form in top.items if isinstance(form, Form)]


_STRAY_COMMA = (
    "a comma belongs only between the items of a [...] list: "
    "separate arguments with spaces, and write numbers as 0.5 and 10000"
)


class _Comma(Node):
    __slots__ = ()


def _closer(group: Form | Brackets) -> str:
    return ")" if isinstance(group, Form) else "]"


def _close(group: Form | Brackets, text: str, at: Node, *, is_top: bool) -> None:
    if is_top:
        raise at.error(f"this {text!r} closes nothing")
    if text != _closer(group):
        raise at.error(f"expected {_closer(group)!r} to close {group} of line {group.place.line}")
    if isinstance(group, Brackets):
        group.items = _without_commas(group.items)
    elif not group.head:
        raise group.error("expected a name after '('")


def _without_commas(items: list[Node]) -> list[Node]:
    """Items are separated by commas throughout or by spaces throughout, so `[0,5 1,5]` is not misread."""
    if not any(isinstance(item, _Comma) for item in items):
        return items
    for position, item in enumerate(items):
        if isinstance(item, _Comma) != (position % 2 == 1):
            raise item.error("put exactly one comma between the items of a list, and write decimals as 0.5")
    return items[::2]
