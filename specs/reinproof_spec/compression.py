"""A model or a query whose name ends in `.gz` stands for its unpacked bytes, in every limit and digest."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

GZIP_SUFFIX = ".gz"


def is_packed(path: Path) -> bool:
    return path.suffix.lower() == GZIP_SUFFIX


def unpacked_name(path: Path) -> Path:
    """The path that gunzip would give the file."""
    return path.with_suffix("") if is_packed(path) else path


@contextmanager
def open_unpacked(path: Path) -> Iterator[IO[bytes]]:
    """Unpacks only as much as is read. Damage is an OSError, with the cause in its `strerror`."""
    try:
        with gzip.open(path) if is_packed(path) else path.open("rb") as file:
            yield cast(IO[bytes], file)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise OSError(0, f"it is not a gzip file, or a damaged one ({error})", str(path)) from None


def holds_more_than(file: IO[bytes], limit: int) -> bool:
    """Whether the file is longer than `limit` bytes. It takes no memory, and leaves the file at its start."""
    file.seek(limit)
    is_longer = bool(file.read(1))
    file.seek(0)
    return is_longer
