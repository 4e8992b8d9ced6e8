"""The folder that hardening writes. It replaces no file but those that an earlier hardening wrote there."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

import msgspec

from reinproof.output.files import replace_file, require_writable_folder
from reinproof_spec.compression import unpacked_name
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Spec
from reinproof_spec.language.syntax import Document, Form, String, Word, read_forms, string_literal
from reinproof_spec.problem import Problem

_WRITTEN = "hardened.json"
_WAY_OUT = "choose another folder with --out"
_END_OF_FORM = re.compile(r"(?:[^;)]|;[^\r\n]*)*+\)(?:[ \t]*;[^\r\n]*)?")  # and any comment that follows it


class _Written(msgspec.Struct, forbid_unknown_fields=True):
    hardened_sha256: list[str] = []


@dataclass(frozen=True, eq=False)
class Outputs:
    problem: Problem
    folder: Path

    @property
    def spec(self) -> Path:
        return self.folder / unpacked_name(self.problem.spec.path).name

    @cached_property
    def models(self) -> dict[str, Path]:
        names = {network: unpacked_name(model.path).name for network, model in self.problem.models.items()}
        are_distinct = len({name.lower() for name in names.values()}) == len(names)
        return {
            network: self.folder / (name if are_distinct else f"{place}-{name}")
            for place, (network, name) in enumerate(names.items(), 1)
        }

    def require_free(self) -> None:
        require_writable_folder(self.folder, _WAY_OUT)  # first, or `new/..` would seem to hold nothing
        sources = [
            self.problem.spec.path,
            *(it for model in self.problem.models.values() for it in model.paths),
        ]
        ours = self._written().hardened_sha256
        for path in filter(Path.exists, (self.spec, *self.models.values())):
            if any(path.samefile(source) for source in sources if source.exists()):
                raise InputError(
                    f"{path}: hardening never replaces the files that it starts from; {_WAY_OUT}"
                )
            if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() not in ours:
                raise InputError(f"{path}: hardening did not write this, and will not replace it; {_WAY_OUT}")

    def write(self, models: Mapping[str, bytes], comments: list[str]) -> None:
        """The digests go first, so that a run that dies among the files can be run again."""
        self.require_free()
        text = "".join(f"; {line}\n" for line in comments) + self._spec_text()
        files = {self.models[name]: content for name, content in models.items()} | {self.spec: text.encode()}
        digests = {
            *self._written().hardened_sha256,
            *(hashlib.sha256(it).hexdigest() for it in files.values()),
        }
        replace_file(self.folder / _WRITTEN, msgspec.json.encode(_Written(sorted(digests))))
        for path, content in files.items():
            replace_file(path, content)

    def _written(self) -> _Written:
        path = self.folder / _WRITTEN
        try:
            return msgspec.json.decode(path.read_bytes(), type=_Written) if path.exists() else _Written()
        except (OSError, msgspec.DecodeError):
            raise InputError(
                f"{path}: hardening did not write this, and needs its name; {_WAY_OUT}"
            ) from None

    def _spec_text(self) -> str:
        """The user's own text, with the new models' names, and with no reference."""
        spec = cast(Spec, self.problem.spec)
        document = Document(str(spec.path), spec.text)
        text = document.text
        for start, end, new in sorted(self._edits(document), reverse=True):
            text = text[:start] + new + text[end:]
        return text

    def _edits(self, document: Document) -> Iterator[tuple[int, int, str]]:
        for form in read_forms(document):
            if form.head == "declare-reference":
                closing = _END_OF_FORM.match(document.text, _end_of(cast(String, form.items[0])))
                yield form.offset, cast(re.Match[str], closing).end(), ""
            for stage in form.items if form.head == "declare-policy" else ():
                if isinstance(stage, Form) and stage.head == "network":
                    name, file = cast(Word, stage.items[0]), cast(String, stage.items[1])
                    yield file.offset, _end_of(file), string_literal(self.models[name.text].name)


def _end_of(string: String) -> int:
    return string.offset + len(string_literal(string.text))
