"""The spec language and plain VNN-LIB queries. Reading one imports no numerical library."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path

from reinproof_spec.compression import open_unpacked
from reinproof_spec.errors import InputError
from reinproof_spec.language.rlspec import SPEC_FORMS, read_rlspec
from reinproof_spec.language.spec import FORMAT_VERSION, NetworkQuery, Spec
from reinproof_spec.language.syntax import Document, first_head, read_forms
from reinproof_spec.language.vnnlib import VNNLIB_FORMS, read_vnnlib
from reinproof_spec.limits import MAX_QUERY_TOKENS, MAX_SPEC_CHARACTERS, MAX_SPEC_TOKENS

__all__ = ["parse_spec", "read_spec"]


def read_spec(path: Path | str, format_version: int = FORMAT_VERSION) -> Spec | NetworkQuery:
    """Read, type-check and dispatch a spec or a VNN-LIB query. Any fault is an InputError.

    `format_version` reads it with the meaning that it has in a certificate of that format.
    """
    try:
        # A byte that is not UTF-8 is harmless in a comment, and the reader refuses it anywhere else.
        with open_unpacked(Path(path)) as raw, TextIOWrapper(raw, "utf-8-sig", "replace") as file:
            text = file.read(MAX_SPEC_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the spec: {error.strerror}") from error
    return parse_spec(text, path, format_version)


def parse_spec(text: str, path: Path | str, format_version: int = FORMAT_VERSION) -> Spec | NetworkQuery:
    """Like `read_spec`, for text that is said to come from `path`. No file is opened."""
    document = Document(str(path), text, format_version)
    with _without_cycle_collection():
        forms = read_forms(
            document, MAX_QUERY_TOKENS if first_head(document) in VNNLIB_FORMS else MAX_SPEC_TOKENS
        )
        heads = {form.head for form in forms}
        if heads.isdisjoint(SPEC_FORMS) and not heads.isdisjoint(VNNLIB_FORMS):
            query = read_vnnlib(document, forms, Path(path))
            del forms  # or the next collection would search them
            return query
    return read_rlspec(document, forms, Path(path))


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Searching millions of nodes for cycles, of which they have none, would double the time to read them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
