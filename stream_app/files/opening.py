"""Finds the files behind a path: in a folder, a zip or a compressed file, or on standard input."""

import io
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any

from stream_app.errors import InputError

STANDARD_INPUT = "-"
# Less than the limit on a record, so that only a line across pieces can pass that.
PIECE_BYTES = 896 << 10
_DEEPEST_ARCHIVE = 4
_SUFFIXES = {".avro", ".csv", ".gz", ".json", ".jsonl", ".log", ".ndjson", ".parquet", ".tsv", ".txt", ".zip"}
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4", b"BZh9": "bz2"}

Skipped = Callable[[str], None]
"""Is told the name of each file in a folder or a zip that is passed over for its suffix."""


@dataclass(frozen=True)
class File:
    name: str
    """For messages: a path, and for a member of a zip, its path in there too."""
    head: bytes
    """The first piece, already read from `stream`."""
    stream: IO[bytes]
    progress: Callable[[], int]
    """How many bytes of the outermost file have been read, where that is known."""

    @property
    def is_parquet(self) -> bool:
        return self.head.startswith(b"PAR1\x15")

    def pieces(self) -> Iterator[bytes]:
        piece = self.head
        while piece:
            yield piece
            piece = _read(self.name, self.stream)

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """For zip, Parquet and Avro, whose readers seek. What is not on disk yet is put there."""
        if self.progress == self.stream.tell:
            yield self.stream
            return
        with tempfile.TemporaryFile() as copy:
            with reading(self.name):
                copy.write(self.head)
                shutil.copyfileobj(self.stream, copy)
            yield copy


def list_files(paths: Iterable[str | os.PathLike[str]], skipped: Skipped = lambda name: None) -> list[Path]:
    """Each file once, however often it is named, with folders replaced by what they hold."""
    found: dict[str, Path] = {}
    for path in map(Path, paths):
        if str(path) != STANDARD_INPUT and not path.exists():
            raise InputError(f"{path}: no such file or folder")
        with reading(str(path)):
            files = list(_walk(path, skipped)) if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path}: the folder holds no JSON, CSV, TSV, Parquet or Avro file")
        for file in files:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def open_file(path: Path, skipped: Skipped = lambda name: None) -> Iterator[File]:
    """The file itself, unpacked, or each member of a zip. Read one before asking for the next."""
    if str(path) == STANDARD_INPUT:
        yield from _unpacked("standard input", sys.stdin.buffer, lambda: 0, skipped)
        return
    with reading(str(path)):
        stream = path.open("rb")
    with stream:
        yield from _unpacked(str(path), stream, stream.tell if stream.seekable() else lambda: 0, skipped)


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{name} is damaged or cut short: {error}") from None
    except (OSError, RuntimeError) as error:  # A zip's password or unknown compression is a RuntimeError.
        if isinstance(error, OSError) and error.errno is None:  # As Arrow's codecs raise.
            raise InputError(f"{name} is damaged or cut short: {error}") from None
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def _read(name: str, stream: IO[bytes]) -> bytes:
    with reading(name):
        return _next_bytes(stream, PIECE_BYTES)


def _next_bytes(stream: Any, size: int) -> bytes:
    """As `read`, which on a slow pipe would hear of no signal until it had them all."""
    parts = []
    while size and (part := stream.read1(size)):
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def _walk(folder: Path, skipped: Skipped, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        return
    for path in sorted(folder.iterdir()):
        if _is_hidden(path.name):
            continue
        if path.is_dir():
            yield from _walk(path, skipped, above | {real})
        elif _holds_data(path):
            yield path
        else:
            skipped(str(path))


def _is_hidden(name: str) -> bool:
    """What macOS, Office, Hadoop and Spark leave beside the data."""
    return name.startswith((".", "_", "~$"))


def _holds_data(path: PurePath) -> bool:
    """Loaders often write files with no suffix, or with a number for one."""
    inner, last = PurePath(path.stem).suffix.lower(), path.suffix.lower()
    # PostHog adds the name of the codec even where that is inside the file, as in .parquet.zst.
    is_packed = inner in _SUFFIXES and last in (".br", ".lz4", ".snappy", ".sz", ".zst", ".zstd", ".gzip")
    return is_packed or last in _SUFFIXES or not re.fullmatch(r"\.[a-z]+", last)


class _Rejoined(io.RawIOBase):
    """A stream, with the piece that was read from it put back."""

    def __init__(self, file: File) -> None:
        self._head, self._stream = file.head, file.stream

    def readable(self) -> bool:
        return True

    def read(self, size: int = PIECE_BYTES) -> bytes:
        piece, self._head = self._head[:size], self._head[size:]
        return piece + _next_bytes(self._stream, size - len(piece))


def _unpacked(
    name: str, stream: IO[bytes], progress: Callable[[], int], skipped: Skipped, depth: int = 0
) -> Iterator[File]:
    if depth > _DEEPEST_ARCHIVE:
        raise InputError(f"{name} is packed over {_DEEPEST_ARCHIVE} times")
    file = File(name, _read(name, stream), stream, progress)
    # Brotli has no signature.
    by_name = "brotli" if name.lower().endswith(".br") and not depth and not file.is_parquet else None
    if codec := next((codec for start, codec in _CODECS.items() if file.head.startswith(start)), by_name):
        import pyarrow as pa

        with pa.CompressedInputStream(_Rejoined(file), codec) as inner:
            yield from _unpacked(name, inner, progress, skipped, depth + 1)
    elif file.head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        for member_name, member in _members(file, skipped):
            yield from _unpacked(member_name, member, progress, skipped, depth + 1)
    else:
        yield file


def _members(file: File, skipped: Skipped) -> Iterator[tuple[str, IO[bytes]]]:
    with file.seekable() as stream:
        with reading(file.name):
            archive = zipfile.ZipFile(stream)
        if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            raise InputError(f"{file.name} is a spreadsheet or a document; save it as CSV (UTF-8)")
        for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
            path, name = PurePath(entry.filename), f"{file.name}/{entry.filename}"
            if entry.is_dir() or any(map(_is_hidden, path.parts)):
                continue
            if not _holds_data(path):
                skipped(name)
                continue
            with reading(name):
                member = archive.open(entry)
            with member:
                yield name, member
