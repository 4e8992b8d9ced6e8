"""Reads an `instances.csv`: a network, a query and a timeout in each row."""

import ast
import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from reinproof_spec.compression import GZIP_SUFFIX, unpacked_name
from reinproof_spec.errors import InputError
from reinproof_verify.bundles.archive import folded

_NETWORK, _QUERY = re.compile(r"\.onnx\b", re.IGNORECASE), re.compile(r"\.vnnlib\b", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d\d?$)")  # 1,000 could be either, and is refused
_DELIMITERS = ";\t|,"
_THOUSANDS_POINT = re.compile(r"[1-9]\d{0,2}\.\d{3}")  # so could 1.000, where semicolons part the cells
_LONGEST_STEM = 100  # bytes, so that a name made of two fits any file system


@dataclass(frozen=True)
class Instance:
    """`network` and `query` are as the row has them, joined to the file's folder."""

    line: int
    network: str
    query: str
    timeout: float = math.nan
    networks: Mapping[str, Path] = field(default_factory=dict)  # the files that exist, by the network's name
    fault: InputError | None = None  # why the row cannot be run


def read_instances(path: Path) -> list[Instance]:
    """A row that is wrong has a `fault`. Only a file that has no rows at all raises InputError."""
    instances: list[Instance] = []
    header: list[str] = []
    delimiter, rows = _rows(path)
    for line, cells in rows:
        if (
            instances
            or any(it.search(cell) for cell in cells for it in (_NETWORK, _QUERY))
            or _is_timed(cells)
        ):
            instances.append(_instance(path, line, cells, header, delimiter))
        else:  # a title, or the columns' names
            header = cells
    if not instances:
        raise InputError(f"{path}: there is no row of the form NETWORK.onnx,QUERY.vnnlib,SECONDS")
    return instances


def names_of(pairs: Iterable[tuple[str, str]]) -> Iterator[str]:
    """The competition's NETWORK_QUERY for each pair of files, with a number if that is taken."""
    taken, uses = set[str](), Counter[str]()
    for pair in pairs:
        stem = "_".join(map(_stem, pair))
        choices = (f"{stem}{f'-{number}' * (number > 1)}" for number in count(uses[stem] + 1))
        name = next(it for it in choices if folded(it) not in taken)
        taken.add(folded(name))
        uses[stem] += 1
        yield name


def named_networks(text: str) -> dict[str, str]:
    """A file, which has the name "", or the competition's list for VNN-LIB 2.0: [('f', 'FILE'), ...]."""
    if text.startswith("[") and text.endswith("]"):
        with suppress(SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
            return {str(name): str(file) for name, file in ast.literal_eval(text)}
    return {"": text}


def existing_form(path: Path) -> Path:
    """Benchmarks name `x.onnx` and ship `x.onnx.gz`, or have since been unpacked."""
    for form in (path, Path(f"{path}{GZIP_SUFFIX}"), unpacked_name(path)):
        with suppress(OSError):
            if form.is_file():
                return form
    return path


def _rows(path: Path) -> tuple[str, list[tuple[int, list[str]]]]:
    """The delimiter that gives most columns, and each line's number and cells, bar blanks and comments."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        readings = [(delimiter, list(_split(text, delimiter))) for delimiter in _DELIMITERS]
    except OSError as error:
        raise InputError(f"{path}: cannot read the instances: {error.strerror}") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path}: save this as CSV in UTF-8: {error}") from error
    return max(readings, key=lambda reading: sum(min(len(cells), 3) - 1 for _, cells in reading[1]))


def _split(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Line by line, so that a stray quote spoils only its own row."""
    for line, row in enumerate(io.StringIO(text), 1):
        cells = [it.strip() for it in next(csv.reader([row], delimiter=delimiter, skipinitialspace=True))]
        while cells and not cells[-1].strip("\x1a"):  # DOS ends a file with that mark
            cells.pop()
        if "".join(cells).strip(",;|") and not cells[0].startswith(("#", "```")):
            yield line, cells


def _is_timed(cells: Sequence[str]) -> bool:
    return len(cells) > 2 and cells[2][:1].isdigit()


def _instance(path: Path, line: int, cells: Sequence[str], header: Sequence[str], delimiter: str) -> Instance:
    def column(pattern: re.Pattern[str], among: Sequence[str], default: int) -> int:
        return next((at for at, cell in enumerate(among) if pattern.search(cell)), default)

    def joined(cell: str) -> str:
        return str(path.parent / cell.replace("\\", "/"))

    places = [column(_NETWORK, cells, 0), column(_QUERY, cells, 1)]
    places.append(column(re.compile("time.?(out|limit)", re.IGNORECASE), header, max(places) + 1))
    network, query, seconds = (cells[at] if at < len(cells) else "" for at in places)
    files = {name: joined(file) for name, file in named_networks(network).items()}
    shown = files.get("") or repr(list(files.items()))
    try:
        timeout = float(_DECIMAL_COMMA.sub(".", seconds))
    except ValueError:
        timeout = math.nan
    if not (network and query and seconds) or len(set(places)) < 3:
        fault = "a row needs a network, a query and a timeout"
    elif len(cells) > max(len(header), max(places) + 1):
        fault = f"{cells[-1]!r} is one cell too many. Write a fraction of a second as 0.5"
    elif delimiter == ";" and _THOUSANDS_POINT.fullmatch(seconds):
        fault = f"the point in {seconds!r} could mark thousands. Write the timeout as in 1200 or 1.2"
    elif not 0 < timeout < math.inf:
        fault = f"the timeout must be a positive number of seconds, such as 60 or 0.5, not {seconds!r}"
    else:
        networks = {name: existing_form(Path(file)) for name, file in files.items()}
        return Instance(line, shown, joined(query), timeout, networks)
    return Instance(line, shown, joined(query), fault=InputError(f"{path}:{line}: {fault}"))


def _stem(files: str) -> str:
    stem = "_".join(unpacked_name(Path(file)).stem for file in named_networks(files).values())
    return re.sub(r"[^\w .=+,()-]", "_", stem).encode()[:_LONGEST_STEM].decode(errors="ignore")
