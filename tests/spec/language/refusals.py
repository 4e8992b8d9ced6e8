import pytest

from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec


def edit(text, old, new):
    assert old in text
    return text.replace(old, new, 1)


def refusal(text):
    with pytest.raises(InputError) as caught:
        parse_spec(text, "a.rlspec")
    return caught.value


def assert_refused(text, at, words):
    """The error has these words, and points at the text `at`."""
    error = refusal(text)
    place = error.place
    assert str(error).startswith(f"a.rlspec:{place.line}:{place.column}: ")
    assert words in error.message
    assert place.source_line == text.split("\n")[place.line - 1]
    assert place.source_line[place.column - 1 :].startswith(at)
