"""A generation of the settings: the rules from one change to the next, as the stages and the history keep them."""

import zlib
from collections.abc import Collection
from functools import lru_cache
from typing import Any

import msgspec

from stream_app.settings.merging import Document, patched
from stream_app.settings.rules import Rules
from stream_app.stages.phases import Phase, PoolKey, StageRules, Timeline
from stream_app.times import DAY

UNDO_WITHIN = 30 * DAY
"""How long the start of a phase, or the removal of a pool, can be undone."""


class Gap(msgspec.Struct, frozen=True):
    """What the sources had lost of their outcomes by the first start. Windows that lack them would close as zeros."""

    outcomes_from: int
    """0 if nothing was lost."""
    noticed: int
    """History that is sent after this moment brings its own outcomes."""
    first_offsets: dict[str, int] = {}
    """Where those sources began then, so that a later loss is noticed even if nothing has been read."""


class Generation(msgspec.Struct, tag=True, frozen=True, omit_defaults=True):
    """A stage ignores a generation that is not above its own."""

    number: int
    time: int
    document: bytes
    """The rules, packed. A pool that was lately removed is still among them, so that its windows run their course."""
    salts: dict[str, int] = msgspec.field(default_factory=dict, name="resets")
    """That of each pool's phase in force, unless it is 0."""
    timelines: dict[str, Timeline] = {}
    """Of the pools in which a phase has ended."""
    ended: bytes = b""
    """The tables of the phases that ended lately, packed, so that their windows run their course."""
    former_lines: dict[str, list[str]] = {}
    """Lines that a pool once had and no longer declares."""
    removed: dict[str, int] = {}
    """When each removed pool was removed."""
    gap: Gap | None = None
    overall_from: int | None = None
    """When `[overall]` was first set. At the start, it is 0 or None."""

    via: str = ""
    note: str = ""
    author: str = ""
    credential: str = ""
    idempotency_key: str = ""
    summary: bytes = b""
    """What it changed, in words, packed. To work that out again takes the whole of two generations."""
    undoes: int = 0
    discovered: list[str] = []
    """Pools that existed before this generation declared them."""
    files: bytes = b""
    """`applied_file` and `start_file`, packed as patches to the rules, from which they seldom differ much."""
    start_path: str = ""

    @property
    def rules(self) -> StageRules:
        """For the stages."""
        return _rules(self.document, frozenset(self.removed), self.ended)

    @property
    def in_force(self) -> Rules:
        """For people: as they wrote them, and without the removed pools."""
        if self.removed or self.ended or self.rules.has_derived:
            return _in_force(self.document, frozenset(self.removed))
        return self.rules

    @property
    def declared(self) -> Document:
        """The document of `in_force`, unchecked: for a look at many generations."""
        return _declared(self.document, self.removed)

    @property
    def applied_file(self) -> Document:
        """The rules of the file that was last applied, by a start or a command."""
        return self._file(0)

    @property
    def start_file(self) -> Document:
        """The rules of the file that the service was last started with."""
        return self._file(1)

    @property
    def closed_pools(self) -> dict[str, str]:
        """The pools that take no more impressions, each with the reason."""
        archived = {name: "its pool is archived" for name, pool in self.rules.pools.items() if pool.archived}
        return archived | dict.fromkeys(self.removed, "its pool was removed")

    def timeline(self, pool: str) -> Timeline:
        return self.timelines.get(pool) or Timeline([Phase(1, self.salts.get(pool, 0))])

    def salt_of(self, key: PoolKey) -> int:
        return self.salts.get(key.pool, 0) if key.salt is None else key.salt

    def name_of(self, key: PoolKey) -> str:
        """What the stages call it under these rules."""
        return (key.at(None) if key.salt == self.salts.get(key.pool, 0) else key).name

    def name_after(self, name: str, before: "Generation") -> str:
        """What they now call the pool that had this name before."""
        key = PoolKey.of(name)
        return self.name_of(key.at(before.salt_of(key)))

    def phase_of(self, key: PoolKey) -> Phase | None:
        return self.timeline(key.pool).phase(self.salt_of(key))

    def _file(self, which: int) -> Document:
        document: Document = patched(self.declared, unpacked(self.files)[which] if self.files else {})
        return document


def first_generation(rules: Rules, time: int) -> Generation:
    return Generation(1, time, packed(rules.document))


def packed(value: object) -> bytes:
    return zlib.compress(msgspec.json.encode(value))


def unpacked(data: bytes) -> Any:
    return msgspec.json.decode(zlib.decompress(data))


def _declared(data: bytes, removed: Collection[str]) -> Document:
    document: Document = unpacked(data)
    for name in removed:
        document.get("pools", {}).pop(name, None)
    return document


@lru_cache(maxsize=4)
def _rules(data: bytes, removed: frozenset[str], ended: bytes) -> StageRules:
    return StageRules(unpacked(data), removed, unpacked(ended) if ended else {})


@lru_cache(maxsize=4)
def _in_force(data: bytes, removed: frozenset[str]) -> Rules:
    return Rules(_declared(data, removed))
