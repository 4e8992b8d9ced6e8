"""Unpacks a ZIP archive that anyone could have made, within the limits."""

import os
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from reinproof_spec import limits
from reinproof_spec.compression import is_packed, open_unpacked
from reinproof_spec.errors import InputError

CERTIFICATE_SUFFIX = ".cert.json"

_CHUNK_BYTES = 2**20
# zipfile cannot stop the other methods part of the way through a block.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OverflowError, ValueError)


def unpack(path: Path, folder: Path) -> list[str]:
    """Write the archive's files into an empty folder, and give their names in order."""
    try:
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            files = _files(archive.infolist())
            allowed = limits.MAX_BUNDLE_RATIO * path.stat().st_size + limits.BUNDLE_BYTES_AT_ANY_RATIO
            _write(archive, files, folder, min(allowed, limits.MAX_BUNDLE_BYTES))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: cannot unpack the bundle: {error.strerror}") from error
    except _DAMAGE as error:
        raise InputError(f"{path}: not a bundle, or a damaged one: {error}") from error
    return sorted(files)


def _files(entries: list[zipfile.ZipInfo]) -> dict[str, zipfile.ZipInfo]:
    """By name, without what archivers add: folders' entries, macOS's metadata and a folder around it all."""
    if len(entries) > limits.MAX_BUNDLE_ENTRIES:
        raise InputError(f"it has {len(entries):,} entries, and the limit is {limits.MAX_BUNDLE_ENTRIES:,}")
    files = []
    for entry in entries:
        name = _name(entry)
        is_metadata = "__MACOSX" in name.parts or name.name == ".DS_Store" or name.name.startswith("._")
        if name.parts and not (is_metadata or entry.filename.endswith(("/", "\\"))):
            files.append((name, entry))
    check_distinct(name for name, _ in files)
    top = len(os.path.commonprefix([name.parent.parts for name, _ in files]))  # noqa: RUF071
    return {"/".join(name.parts[top:]): entry for name, entry in files}


def _name(entry: zipfile.ZipInfo) -> PurePosixPath:
    text = entry.orig_filename
    name = PurePosixPath(text.replace("\\", "/"))
    if name.is_absolute() or ".." in name.parts or ":" in text or "\0" in text:
        raise InputError(f"the name {text!r} could lead outside the bundle")
    if len(name.parts) > limits.MAX_BUNDLE_DEPTH:
        raise InputError(f"{text!r} lies more than {limits.MAX_BUNDLE_DEPTH} folders deep")
    if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        raise InputError(f"{text!r} is a link, or something else that is not a plain file")
    if entry.flag_bits & 1 or entry.compress_type not in _METHODS:
        raise InputError(f"{text!r} is encrypted, or is compressed by a method other than Deflate")
    return name


def folded(name: object) -> str:
    """The name with its case and Unicode form folded, as some file systems compare names."""
    return unicodedata.normalize("NFD", str(name)).casefold()


def check_distinct(names: Iterable[PurePosixPath]) -> None:
    """Refuse names that could collide on disk, or an auditor might read one file while another is used."""
    seen: dict[str, tuple[PurePosixPath, bool]] = {}
    for name in names:
        for path in (name, *name.parents):
            is_file, key = path == name, folded(path)
            if key in seen and (is_file or seen[key] != (path, False)):
                raise InputError(f"the names {str(seen[key][0])!r} and {str(path)!r} clash")
            seen[key] = path, is_file


def _write(archive: zipfile.ZipFile, files: dict[str, zipfile.ZipInfo], folder: Path, allowed: int) -> None:
    unpacked = 0

    def chunks(source: IO[bytes]) -> Iterator[bytes]:
        nonlocal unpacked
        while chunk := source.read(_CHUNK_BYTES):
            unpacked += len(chunk)
            if unpacked > allowed:
                raise InputError(f"it unpacks to more than its limit of {allowed:,} bytes")
            yield chunk

    for name, entry in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with archive.open(entry) as source, (folder / name).open("xb") as target:
            target.writelines(chunks(source))
        if is_packed(folder / name):  # the search for a model would unpack it
            with suppress(OSError), open_unpacked(folder / name) as source:
                for _ in chunks(source):
                    pass
