"""The S-expression reader that specs and VNN-LIB queries share: one pass, and no recursion."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import chain, islice

from reinproof_spec.errors import InputError, Place
from reinproof_spec.language.spec import FORMAT_VERSION
from reinproof_spec.limits import MAX_NESTING, MAX_SPEC_CHARACTERS, MAX_SPEC_TOKENS

# Zero-width spaces and typographic quotes come with text that is pasted from a page.
_BLANK = r"\s\ufeff\u200b"
_QUOTES = r'"\u201c\u201d'
_LETTER = rf"[^{_BLANK}{_QUOTES}()\[\],;]"
_TOKEN = re.compile(
    rf"""(?:[{_BLANK}]+|;[^\r\n]*)*+
    (?: (?P<mark>[()\[\],])
      | (?P<plain>[0-9A-Za-z_.<=>*/+-]++(?!{_LETTER}))  # a word that needs no checks
      | (?P<word>{_LETTER}+)
      | (?P<string>"(?:[^"\r\n]+|"")*+" | [\u201c\u201d][^{_QUOTES}\r\n]*[{_QUOTES}])
      | (?P<quote>.)
      | \Z )""",
    re.VERBOSE,
)
_LINE_END = re.compile(r"\r\n?|\n")
_NOT_TEXT = re.compile(r"[\x00\ud800-\udfff\ufffd]")
_LONGEST_QUOTED = 60
_STRAY_COMMA = (
    "a comma belongs only between the items of a [...] list: "
    "separate arguments with spaces, and write numbers as 0.5 and 10000"
)


class Document:
    """A file's text, which turns offsets into lines and columns only when asked."""

    def __init__(self, file: str, text: str, format_version: int = FORMAT_VERSION) -> None:
        self.file, self.format_version = file, format_version
        self.text = text.removeprefix("\ufeff")
        self._lines: dict[int, str] = {}  # shared, so that many places on one long line cost one copy

    @cached_property
    def _line_starts(self) -> Sequence[int]:
        return array("I", chain([0], (end.end() for end in _LINE_END.finditer(self.text))))

    def place(self, offset: int) -> Place:
        line = bisect_right(self._line_starts, offset)
        start = self._line_starts[line - 1]
        if line not in self._lines:
            end = _LINE_END.search(self.text, start)
            self._lines[line] = self.text[start : end.start() if end else None]
        return Place(self.file, line, offset - start + 1, self._lines[line])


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
    """The end of a message about an unknown word: the closest known word, or else the choices."""
    known = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word[:_LONGEST_QUOTED].lower(), known, n=1)
    if close:
        return f"; did you mean {quoted(known[close[0]])}?"
    if 0 < len(known) <= 16:
        return f"; choose from {', '.join(quoted(choice) for choice in known.values())}"
    return ""


def first_head(document: Document) -> str:
    """The file's second token, which in a good file is the head of its first form."""
    second = next(islice(_TOKEN.finditer(document.text), 1, None), None)
    return (second and second["plain"]) or ""


def read_forms(document: Document, most_tokens: int = MAX_SPEC_TOKENS) -> list[Form]:
    """The file's top-level forms. This one loop meets every token, so it calls little."""
    if len(document.text) > MAX_SPEC_CHARACTERS:
        too_long = f"the file is longer than the limit of {MAX_SPEC_CHARACTERS:,} characters"
        raise InputError(too_long, Place(document.file, 1, 1))
    forms: list[Form] = []
    unclosed: list[Form | Brackets] = []
    words: dict[str, str] = {}  # so that a word that repeats is held once
    opened_at: int | None = None  # the offset of a "(" that awaits its head
    node: Node
    for count, match in enumerate(_TOKEN.finditer(document.text)):
        kind = match.lastgroup
        if kind is None:
            break
        text, offset = match[kind], match.start(kind)
        if count >= most_tokens:
            raise Node(document, offset).error(f"the file has more than the limit of {most_tokens:,} tokens")
        if kind not in ("plain", "mark"):
            _check_text(Word(document, offset, text), kind)
        if opened_at is not None:
            if kind not in ("plain", "word"):
                break
            node, opened_at = Form(document, opened_at, words.setdefault(text, text), []), None
        elif kind == "string":
            node = String(document, offset, text[1:-1].replace('""', '"'))
        elif kind != "mark":
            node = Word(document, offset, words.setdefault(text, text))
        elif text == "(":
            opened_at = offset
            continue
        elif text == "[":
            node = Brackets(document, offset, [])
        elif text == ",":
            node = _Comma(document, offset, text)
            if unclosed and isinstance(unclosed[-1], Form):
                raise node.error(_STRAY_COMMA)
        else:
            _close(unclosed, Word(document, offset, text))
            continue
        if unclosed:
            unclosed[-1].items.append(node)
        elif isinstance(node, Form):
            forms.append(node)
        else:
            raise node.mismatch("a form in parentheses", "; a comment begins with ';'")
        if isinstance(node, _GROUPS):
            unclosed.append(node)
            if len(unclosed) > MAX_NESTING:
                raise node.error(f"this is nested deeper than the limit of {MAX_NESTING} levels")
    if opened_at is not None:
        raise Node(document, opened_at).error("expected a name after this '('")
    if unclosed:
        raise unclosed[-1].error(f"{unclosed[-1]} is never closed: add {_closing_mark(unclosed[-1])!r}")
    return forms


class _Comma(Word):
    __slots__ = ()


_GROUPS = (Form, Brackets)


def _check_text(token: Word, kind: str) -> None:
    if kind == "quote":
        raise token.error("this string has no closing quote on its line")
    if _NOT_TEXT.search(token.text):
        raise token.error("this is not UTF-8 text: save the file as UTF-8")
    if kind == "word" and not token.text.isprintable():
        raise token.error(f"{token} has an invisible or control character")


def _closing_mark(group: Form | Brackets) -> str:
    return ")" if isinstance(group, Form) else "]"


def _close(unclosed: list[Form | Brackets], closer: Word) -> None:
    if not unclosed:
        raise closer.error(f"this {closer} closes nothing")
    group = unclosed.pop()
    if closer.text != _closing_mark(group):
        raise closer.error(f"expected {_closing_mark(group)!r} to close {group} of line {group.place.line}")
    if isinstance(group, Brackets):
        group.items = _without_commas(group.items)


def _without_commas(items: list[Node]) -> list[Node]:
    """Items are separated by commas throughout or by spaces throughout, so `[0,5 1,5]` is not misread."""
    if _Comma not in map(type, items):
        return items
    for position, item in enumerate(items):
        if (type(item) is _Comma) != position % 2:
            raise item.error("put exactly one comma between the items of a list, and write decimals as 0.5")
    return items[::2]
