"""One model in learn: of a pool's phase, or of a derived pool. It keeps its sums as its name and settings change."""

from typing import Any, Self

import msgspec

from stream_app.model.pool import PoolModel
from stream_app.settings.pool import PoolSettings
from stream_app.settings.section import read_section
from stream_app.stages.generations import UNDO_WITHIN, Generation, packed, unpacked
from stream_app.stages.phases import PoolKey, derived_from, settings_from
from stream_app.times import DAY

# An undo that was accepted on its last day may take a while to arrive.
KEPT_FOR = UNDO_WITHIN + DAY


class Standing(msgspec.Struct, array_like=True):
    name: str
    """As if its phase were in force."""
    measure: str
    salt: int
    version: int = 0
    time: int = 0
    open_windows: int = 0
    open_digest: int | None = 0
    """Of this round's open windows. None if they are many, or if the pool has changed in another way."""
    last_digest: int | None = 0
    """Of the last round's. It is 0 if there were none."""
    reopened: int = 0
    """When its open windows were last replaced, on the scale of `version`. That may leave its snapshots as they are."""
    table: bytes = b""
    """Its settings, packed, once it has ended or was removed. The rules have them only while windows may be open."""
    lapses: int = 0
    """When it is deleted, if only an undo has any use for it."""

    @property
    def part(self) -> str:
        return f"pool.{max(self.version, self.reopened)}"


class Pool:
    def __init__(self, standing: Standing, generation: Generation) -> None:
        """Use `start` or `restore`."""
        self.standing, self.published_version = standing, 0
        self.published_ms: int | None = None
        self.model: PoolModel
        self._place(generation)

    @classmethod
    def start(cls, name: str, generation: Generation, model: PoolModel | None = None) -> Self:
        key = PoolKey.of(name)
        pool = cls(
            Standing(key.at(None).name, generation.rules.pool(name).measure, generation.salt_of(key)), generation
        )
        pool.model = model or PoolModel(pool.settings)
        return pool

    @classmethod
    def restore(cls, standing: Standing, data: bytes, generation: Generation) -> Self:
        pool = cls(standing, generation)
        pool.model = PoolModel.restore(pool.settings, data)
        return pool

    def follow(self, generation: Generation) -> bool:
        """Takes new settings. Returns whether its records change."""
        # The order of lines counts too.
        table, place = repr(self.table), self._describe_place()
        self._place(generation)
        if self.settings.measure != self.standing.measure:
            # A goal changes within a phase only while that has no windows.
            self.model, self.standing.measure = PoolModel(self.settings), self.settings.measure
        elif repr(self.table) != table:
            self.model.configure(self.settings)
        return (repr(self.table), self._describe_place()) != (table, place)

    def is_idle_since(self, time: int) -> bool:
        return self.standing.last_digest == 0 and self.standing.time < time

    def _place(self, generation: Generation) -> None:
        standing, rules = self.standing, generation.rules
        self.name = generation.name_of(PoolKey.of(standing.name).at(standing.salt))
        self.key = key = PoolKey.of(self.name)
        is_over = key.salt is not None or key.pool in generation.removed
        self.table: dict[str, Any]
        if is_over and standing.table and key.source.name not in rules.pools:
            self.table = unpacked(standing.table)
            self.settings = settings_from(self.name, self.table)
            derived = derived_from(self.name, read_section(PoolSettings, self.table, key.pool))
        else:
            self.table, self.settings = rules.table(self.name), rules.pool(self.name)
            derived = rules.derived_from(self.name)
            standing.table = packed(self.table) if is_over else b""
        self.derived = [] if key.derived else derived
        is_kept = _is_kept(key, generation)
        standing.lapses = 0 if is_kept else standing.lapses or generation.time + KEPT_FOR
        self.is_shown = is_kept and not (key.pool and key.derived)
        self.is_declared = not key.pool or key.pool in rules.pools
        self._timeline, self._overall = generation.timelines.get(key.pool), rules.overall and rules.overall.holdout

    def _describe_place(self) -> object:
        return self.name, self.is_shown, self._timeline, self._overall


def _is_kept(key: PoolKey, generation: Generation) -> bool:
    if not key.pool:
        return key.name == generation.rules.overall_name
    if key.pool in generation.removed or not generation.phase_of(key):
        return False
    return not key.derived or key.salt is not None or key.name in generation.rules.derived_from(key.pool)
