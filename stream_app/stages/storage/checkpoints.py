"""Checkpoints: immutable parts, then a manifest. The highest complete manifest wins.

A part's key starts with the offset of the checkpoint that first wrote it. An owner deletes only keys up to its own
durable manifest, and only of parts that are out of use there. The log never brings such a part back, so a stalled
former owner cannot remove anything that a later checkpoint needs.
"""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from stream_app import limits
from stream_app.errors import StateError
from stream_app.stages.storage import wire

LOGIC = 3
"""Raised by any release that changes what a stage emits for a given log, or what it stores: see `migration`."""
_MANIFEST = "manifest"

Parts = dict[str, Callable[[], bytes]]
"""Bulky state, encoded on demand. A name means one content, and follows from the log alone: once out of use,
it never comes back. That is what makes a stalled former owner's writes and deletions harmless."""


class _Stored(msgspec.Struct, frozen=True, array_like=True):
    stem: str
    digest: str
    pieces: int

    @property
    def keys(self) -> list[str]:
        return [f"{self.stem}/{self.digest}/{piece}" for piece in range(self.pieces)]


class _Index(msgspec.Struct, frozen=True):
    head: Any
    parts: dict[str, _Stored]


class _Manifest(msgspec.Struct, frozen=True):
    offset: int
    logic: int
    clean: bool
    """Nothing was emitted for any record from `offset` on."""
    index: _Stored


@dataclass(frozen=True)
class Restored:
    offset: int
    logic: int
    clean: bool
    head: Any
    part: Callable[[str], bytes]
    altered: set[str] = field(default_factory=set)
    """The parts that `part` gave otherwise than they are stored."""


Write = tuple[str, bytes | None]
"""A key with its value, or with None to delete it."""


class Checkpoints:
    """The stored keys of one shard."""

    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._stored: dict[str, _Stored] = {}
        self._keys: set[str] = set()

    def steps(self, offset: int, head: object, parts: Parts, clean: bool) -> Iterator[Iterator[Write]]:
        """Parts, the manifest, then deletions. Each step must be durable before the next is begun."""
        self._stored = {name: stored for name, stored in self._stored.items() if name in parts}
        index = f"index.{offset}"

        def encode_index() -> bytes:
            return wire.encode(_Index(head, self._stored))

        yield self._new_parts(offset, {**parts, index: encode_index})
        key = _stem(offset, _MANIFEST)
        self._keys.add(key)
        yield iter([(key, wire.encode(_Manifest(offset, LOGIC, clean, self._stored.pop(index))))])
        in_use = {*parts, index}
        unused = sorted(each for each in self._keys if each != key and _is_unused(each, offset, in_use))
        self._keys.difference_update(unused)
        yield ((each, None) for each in unused)

    def restore(self, stored: Mapping[str, bytes]) -> Restored | None:
        """None if no checkpoint was ever finished, so the log must be read from its very start."""
        self._keys = {key for key in stored if "/" in key}
        manifests = sorted((key for key in stored if key.endswith(f"/{_MANIFEST}")), reverse=True)
        for key in manifests:
            manifest = wire.decode(stored[key], _Manifest, f"the checkpoint of {self._owner}")
            if all(piece in stored for piece in manifest.index.keys):
                index = wire.decode(self._read(manifest.index, stored), _Index)
                if all(piece in stored for part in index.parts.values() for piece in part.keys):
                    return self._open(manifest, index, stored)
        if manifests:
            raise self._damaged("parts of it are missing")
        return None

    def write_anew(self, names: Container[str]) -> None:
        """The next checkpoint does not build on these parts as they are stored."""
        self._stored = {name: stored for name, stored in self._stored.items() if name not in names}

    def _open(self, manifest: _Manifest, index: _Index, stored: Mapping[str, bytes]) -> Restored:
        if manifest.logic != LOGIC and not manifest.clean:
            raise StateError(
                f"{self._owner} was last run by a release with other join logic, which did not stop cleanly; "
                "start that release again, stop it with SIGTERM, and then start this one"
            )
        self._stored = dict(index.parts)

        def part(name: str) -> bytes:
            return self._read(index.parts[name], stored)

        return Restored(manifest.offset, manifest.logic, manifest.clean, index.head, part)

    def _new_parts(self, offset: int, parts: Parts) -> Iterator[Write]:
        for name, encode in parts.items():
            if name not in self._stored:
                data, size = encode(), limits.OUTPUT_BYTES
                part = self._stored[name] = _Stored(_stem(offset, name), xxh3_64_hexdigest(data), -(-len(data) // size))
                self._keys.update(keys := part.keys)
                yield from ((key, data[at * size : (at + 1) * size]) for at, key in enumerate(keys))

    def _read(self, part: _Stored, stored: Mapping[str, bytes]) -> bytes:
        data = b"".join(stored[key] for key in part.keys)
        if xxh3_64_hexdigest(data) != part.digest:
            raise self._damaged("a part does not match its checksum")
        return data

    def _damaged(self, how: str) -> StateError:
        return StateError(
            f"the checkpoint of {self._owner} is damaged: {how}; "
            "restore a backup, or learn again from the events under a new `kafka.prefix` or data folder"
        )


def piece_at(key: str) -> tuple[str, slice] | None:
    """The digest of the part that a key holds a piece of, and which bytes of it."""
    match key.split("/"):
        case [_, _, digest, piece] if piece.isdecimal():
            return digest, slice(int(piece) * limits.OUTPUT_BYTES, (int(piece) + 1) * limits.OUTPUT_BYTES)
    return None


def _stem(offset: int, name: str) -> str:
    return f"{offset:020d}/{name}"


def _is_unused(key: str, offset: int, in_use: set[str]) -> bool:
    written_at, name, *_ = key.split("/")
    return int(written_at) <= offset and name not in in_use
