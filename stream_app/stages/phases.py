"""Which evidence belongs together.

A pool runs in phases, and a window belongs to the one that was in force when its impression arrived. The join and
learn treat each phase as a pool of its own, and so they do a *derived pool*, which has copies of another's impressions.
No name of a user's has a control character, so these mark the others:

    landing             the phase in force
    landing␟7           a phase that has ended, by its salt
    landing␞86400000    the metrics that `landing` watches for that many milliseconds; likewise landing␟7␞86400000
    ␞{"window": ...}    the overall holdout, by its goal
"""

from collections.abc import Container, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import orjson

from stream_app.settings.overall import overall_table, read_overall
from stream_app.settings.pool import PoolSettings
from stream_app.settings.rules import Rules, table_at
from stream_app.settings.section import read_section

_ENDED, DERIVED = "\x1f", "\x1e"

PageText = dict[str, tuple[str | None, str | None]]
"""By line, its slot and its text."""


class PoolKey(NamedTuple):
    """The parts of such a name."""

    pool: str
    salt: int | None = None
    derived: str = ""

    @staticmethod
    @lru_cache(maxsize=1 << 15)
    def of(name: str) -> "PoolKey":
        phase, _, derived = name.partition(DERIVED)
        pool, _, salt = phase.partition(_ENDED)
        return PoolKey(pool, int(salt) if salt else None, derived)

    @property
    def name(self) -> str:
        ended = "" if self.salt is None else f"{_ENDED}{self.salt}"
        return f"{self.pool}{ended}{self.derived and DERIVED}{self.derived}"

    def at(self, salt: int | None) -> "PoolKey":
        return self._replace(salt=salt)

    @property
    def source(self) -> "PoolKey":
        """What it is derived from, or else itself."""
        return self._replace(derived="")


def is_in_force(name: str) -> bool:
    """Whether it is a name that users know: neither of an ended phase nor of a derived pool."""
    return _ENDED not in name and DERIVED not in name


class Phase(msgspec.Struct, frozen=True, array_like=True):
    number: int
    salt: int
    """The generation that started it, or 0. It tells the phase from all others of its pool, and seeds its draws."""
    is_undone: bool = False


class Timeline(msgspec.Struct, frozen=True, omit_defaults=True):
    """One pool's phases."""

    phases: list[Phase]
    """Those that are kept. A new pool of an old name has none of the old pool's."""
    ends: list[tuple[int, int]] = []
    """Each time that a phase gave way to another, with its salt. One that an undo brought back can end again."""
    first_control: PageText = {}
    """As far as the phases that have ended give it."""
    began_at_random: bool = False
    """It shipped a page before it had a control. `first_control` then has all the lines that it had been drawing."""

    def phase(self, salt: int) -> Phase | None:
        return next((each for each in self.phases if each.salt == salt), None)

    def periods(self, salt: int, in_force: int) -> list[tuple[int | None, int | None]]:
        """From when and until when a phase was in force."""
        times: list[int | None] = [None, *(time for time, _ in self.ends), None]
        salts = [*(each for _, each in self.ends), in_force]
        return [(times[at], times[at + 1]) for at, each in enumerate(salts) if each == salt]


def first_control(timeline: Timeline, pool: PoolSettings) -> PageText:
    """Of each slot, the first control that it had. It outlasts its lines' place in the settings."""
    slots, page = pool.slot_of, PageText()
    for line, (slot, text) in timeline.first_control.items():
        # A typo may be mended. Other new words would be another baseline.
        now = pool.line(line)
        page[line] = slots.get(line) or slot, (now.text or text) if now.keep_evidence else (text or now.text)
    page = {line: (slot, text) for line, (slot, text) in page.items() if slot in (pool.slots or [None])}
    filled = {slot for slot, _ in page.values()}
    later = [line for line in pool.control or () if slots.get(line) not in filled]
    return page | {line: (slots.get(line), pool.line(line).text) for line in later}


class StageRules(Rules):
    """The rules with those of ended phases and derived pools. A pool here watches only what its own window measures."""

    def __init__(self, document: Mapping[str, Any], removed: Container[str], ended: Mapping[str, Any]) -> None:
        """`ended` has the tables of the phases whose windows may still be open, by name."""
        self._ended = ended
        super().__init__(document, without_defaults=removed)
        self._written = self.pools | {name: read_section(PoolSettings, ended[name], name) for name in ended}
        self._written_defaults, self._derived = self.defaults, dict[tuple[str | None, str], PoolSettings]()
        self.pools = {name: _in_own_window(pool) for name, pool in self._written.items()}
        self.defaults = _in_own_window(self.defaults)
        self.overall_name = DERIVED + _goal_of(self.overall) if self.overall else ""
        derived = [each for name in (*self.pools, "?") for each in self.derived_from(name)]
        self.has_derived = bool(derived or self.overall)
        self._reckon_with(self.defaults, *self.pools.values(), *map(self.pool, derived))

    def derived_from(self, name: str) -> list[str]:
        return derived_from(name, self.written(name))

    def written(self, name: str) -> PoolSettings:
        """With all that it watches."""
        return self._written.get(name, self._written_defaults)

    def pool(self, name: str) -> PoolSettings:
        if DERIVED not in name:
            return self.pools.get(name, self.defaults)
        source, _, derived = name.partition(DERIVED)
        # All pools that are not declared share an entry, since anyone may make up their names.
        key = source if not source or source in self.pools else None, derived
        if key not in self._derived:
            self._derived[key] = settings_from(name, self.table(name))
        return self._derived[key]

    def table(self, name: str) -> dict[str, Any]:
        """Of a derived pool, that of its source."""
        source, _, derived = name.partition(DERIVED)
        if source:
            return self._ended[source] if source in self._ended else super().table(source)
        # The name has the goal, so the windows of an earlier goal still end under it.
        goal: dict[str, Any] = orjson.loads(derived)
        return overall_table(table_at(self.document, "overall"), table_at(self.document, "defaults")) | goal


def derived_from(name: str, pool: PoolSettings) -> list[str]:
    """A pool for each other window in which this one watches a metric."""
    windows = {metric.window for metric in pool.watch.values()} - {None, pool.window}
    return [f"{name}{DERIVED}{window}" for window in sorted(filter(None, windows))]


def settings_from(name: str, table: Mapping[str, Any]) -> PoolSettings:
    """`table` is what `StageRules.table` gave for that name."""
    key = PoolKey.of(name)
    if not key.pool:
        return read_overall(table)
    pool = read_section(PoolSettings, table, key.pool)
    return _in_window(pool, int(key.derived)) if key.derived else _in_own_window(pool)


def _in_own_window(pool: PoolSettings) -> PoolSettings:
    watch = {name: metric for name, metric in pool.watch.items() if metric.window in (None, pool.window)}
    return pool if len(watch) == len(pool.watch) else msgspec.structs.replace(pool, watch=watch)


def _in_window(pool: PoolSettings, window: int) -> PoolSettings:
    changed: dict[str, Any] = {
        "watch": {name: metric for name, metric in pool.watch.items() if metric.window == window},
        "window": window,
        "after": 0,
        # Someone is tried again at the same moment in both, so that both have the same trials.
        "revisit": max(0, pool.window + pool.revisit - window),
        "learn_early": False,
    }
    return msgspec.structs.replace(pool, **changed)


def _goal_of(overall: PoolSettings) -> str:
    return orjson.dumps(overall.measured | {"holdout": overall.holdout}).decode()
