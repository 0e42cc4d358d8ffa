"""The models of pools that were reset or removed, kept for as long as that can be undone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from stream_app.model.observations import Observations
from stream_app.model.pool import PoolModel
from stream_app.settings.pool import PoolSettings
from stream_app.settings.section import read_section
from stream_app.stages.generations import UNDO_WITHIN, Generation
from stream_app.stages.storage.checkpoints import Parts
from stream_app.times import DAY

# An undo that was accepted on its last day may take a while to arrive.
_KEPT_FOR = UNDO_WITHIN + DAY


class Label(msgspec.Struct):
    pool: str
    measure: str
    reset: int
    since: int
    table: dict[str, Any]
    """Its settings, as they were written."""
    revision: int = 0
    is_superseded: bool = False
    """The pool was removed, and its name now stands for a new one."""


class Index(msgspec.Struct):
    revisions: int = 0
    labels: list[Label] = []


@dataclass
class _Kept:
    label: Label
    model: PoolModel


class SetAside:
    """A model goes on learning here while its pool's rewards mean the same, so an undo loses no window."""

    def __init__(self) -> None:
        self._by_pool: dict[str, list[_Kept]] = {}
        self._revisions = 0

    def put(self, label: Label, model: PoolModel) -> None:
        model.clear_open(label.since)
        self._by_pool.setdefault(label.pool, []).append(kept := _Kept(label, model))
        self._touch(kept)

    def take(self, pool: str, measure: str, reset: int) -> PoolModel | None:
        for kept in self._by_pool.get(pool, ()):
            if (kept.label.measure, kept.label.reset) == (measure, reset):
                self._by_pool[pool].remove(kept)
                return kept.model
        return None

    def supersede(self, pool: str) -> None:
        for kept in self._by_pool.get(pool, ()):
            kept.label.is_superseded = True

    def configure(self, generation: Generation) -> None:
        rules = generation.rules
        for pool in self._by_pool:
            for kept in self._following(pool, rules.pool(pool).measure):
                if kept.label.table != (table := rules.table(pool)):
                    kept.label.table = table
                    kept.model.configure(rules.pool(pool))
                    self._touch(kept)

    def learn(self, pool: str, settings: PoolSettings, closed: Observations) -> bool:
        """Returns whether any model took them."""
        followers = list(self._following(pool, settings.measure)) if pool in self._by_pool else []
        for kept in followers:
            kept.model.learn(closed)
            self._touch(kept)
        return bool(followers)

    def expire(self, clock: int) -> None:
        for pool, kept in list(self._by_pool.items()):
            kept[:] = [each for each in kept if clock <= each.label.since + _KEPT_FOR]
            if not kept:
                del self._by_pool[pool]

    def save(self, parts: Parts) -> Index:
        every = [each for kept in self._by_pool.values() for each in kept]
        parts.update({_part(each.label): each.model.save for each in every})
        return Index(self._revisions, [each.label for each in every])

    def restore(self, index: Index, part: Callable[[str], bytes]) -> None:
        self._revisions, self._by_pool = index.revisions, {}
        for label in index.labels:
            model = PoolModel.restore(read_section(PoolSettings, label.table, label.pool), part(_part(label)))
            self._by_pool.setdefault(label.pool, []).append(_Kept(label, model))

    def _following(self, pool: str, measure: str) -> Iterator[_Kept]:
        return (each for each in self._by_pool[pool] if each.label.measure == measure and not each.label.is_superseded)

    def _touch(self, kept: _Kept) -> None:
        self._revisions += 1
        kept.label.revision = self._revisions


def _part(label: Label) -> str:
    return f"aside.{label.revision}"
