"""Windows of pools and lines that no setting names, kept as plain rows until enough visitors bear those out.

Anyone can make up names, and a buggy page makes thousands. A row costs some bytes, where a model costs milliseconds.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from stream_app import limits
from stream_app.arrays import any_in_row, cells_of, count, places_in
from stream_app.settings.rules import Rules
from stream_app.stages.derived import renamed
from stream_app.stages.messages import Windows
from stream_app.stages.status import OnProbation
from stream_app.stages.storage import wire
from stream_app.stages.storage.checkpoints import Parts
from stream_app.stages.storage.table import ABSENT, Column, Table, concat

_EXAMPLES = 3


class Known(NamedTuple):
    rules: Rules
    pools: Collection[str]
    """Those that have a model."""
    lines_of: Callable[[str], Collection[str]]
    discovered: int
    """How many of `pools` are not declared."""


class Probation:
    def __init__(self) -> None:
        self._held: dict[int, Windows] = {}
        """By a number that never comes twice, and so names its part of a checkpoint."""

    def passing(self, number: int, windows: Windows, known: Known) -> Table:
        """Keeps the others."""
        rows = windows.rows
        passes = _are_borne_out(rows, known)
        if not passes.all():
            self._held[number] = Windows(rows.take(~passes).pruned(), windows.closed)
        return rows.take(passes)

    def drop_open(self) -> None:
        self._held = {number: each for number, each in self._held.items() if each.closed}

    def review(self, numbers: Iterator[int], known: Known) -> list[Windows]:
        """Gives up those that a whole round's windows bear out."""
        if not self._held:
            return []
        passes = _are_borne_out(concat([_pages(each.rows) for each in self._held.values()]), known)
        ends = np.cumsum([len(each.rows) for each in self._held.values()])
        return self._take(numbers, dict(zip(self._held, np.split(passes, ends), strict=False)))

    def drop(self, numbers: Iterator[int], is_dropped: Callable[[str], bool]) -> None:
        """By the name of the pool."""
        tables = {number: each.rows for number, each in self._held.items()}
        self._take(numbers, {at: np.array([*map(is_dropped, t.names["pool"])])[t["pool"]] for at, t in tables.items()})

    def rename(self, numbers: Iterator[int], new_name: Callable[[str], str]) -> None:
        for number, held in list(self._held.items()):
            if (names := tuple(map(new_name, held.rows.names["pool"]))) != held.rows.names["pool"]:
                del self._held[number]
                self._held[next(numbers)] = Windows(renamed(held.rows, held.rows["pool"], names), held.closed)

    def trim(self, number: int) -> int:
        """Keeps the closed windows in one table of bounded size. Returns how many of the oldest had to go."""
        closed = [at for at, each in self._held.items() if each.closed]
        excess = max(0, sum(len(self._held[at].rows) for at in closed) - limits.WINDOWS_ON_PROBATION)
        if len(closed) > 1 or excess:
            rows = concat([self._held.pop(at).rows for at in closed])
            self._held[number] = Windows(rows.take(rows["time"].argsort(kind="stable")[excess:]).pruned(), True)
        return excess

    def pools(self) -> set[str]:
        return {name for each in self._held.values() for name in each.rows.names["pool"]}

    def by_pool(self, names: Collection[str]) -> Mapping[bool, Table]:
        """The windows of these pools, by whether they are closed."""
        found = {}
        for closed in {each.closed for each in self._held.values()}:
            tables = (each.rows for each in self._held.values() if each.closed == closed)
            found[closed] = concat([t.take(np.array([n in names for n in t.names["pool"]])[t["pool"]]) for t in tables])
        return found

    def summary(self) -> OnProbation:
        if not (tables := [_pages(each.rows) for each in self._held.values() if not each.closed]):
            return OnProbation()
        rows = concat(tables)
        counts, names = np.bincount(rows["pool"]), rows.names["pool"]
        busiest = [names[code] for code in (-counts).argsort(kind="stable")[:_EXAMPLES]]
        return OnProbation(len(rows), len(names), len(rows.names["lines"]), busiest)

    def save(self, parts: Parts) -> list[int]:
        parts.update({f"probation.{number}": partial(wire.encode, each) for number, each in self._held.items()})
        return list(self._held)

    def restore(self, numbers: list[int], part: Callable[[str], bytes]) -> None:
        self._held = {number: wire.decode(part(f"probation.{number}"), Windows) for number in numbers}

    def _take(self, numbers: Iterator[int], masks: Mapping[int, Column]) -> list[Windows]:
        taken = []
        for number, mask in masks.items():
            if mask.any():
                held = self._held.pop(number)
                taken.append(Windows(held.rows.take(mask).pruned(), held.closed))
                if not mask.all():
                    self._held[next(numbers)] = Windows(held.rows.take(~mask).pruned(), held.closed)
        return taken


def _pages(rows: Table) -> Table:
    return rows.without(*rows.columns.keys() - {"pool", "lines"})


def _are_borne_out(rows: Table, known: Known) -> Column:
    """A line is, by enough windows, and a pool by such a line. While new ones are few, they cost little and pass."""
    pools, lines, rules = rows.names["pool"], rows.names["lines"], known.rules
    has_model = np.array([name in known.pools or name in rules.pools for name in pools])
    lists_lines = np.full(len(pools), bool(rules.defaults.declared_lines))
    for code in has_model.nonzero()[0].tolist():
        lists_lines[code] = bool(rules.pool(pools[code]).declared_lines)
    if (has_model & lists_lines).all():
        return np.ones(len(rows), bool)

    width = len(lines) + 1
    cells = cells_of(rows["pool"], rows["lines"], len(lines))
    pairs, windows = count(cells.ravel(), len(pools) * width)
    pool, line = pairs // width, pairs % width - 1
    is_proved = (windows >= limits.PROBATION_WINDOWS) & (line != ABSENT)
    are_few = known.discovered + len(np.unique(pool[~has_model[pool]])) <= limits.POOLS_WITHOUT_PROBATION
    pool_passes = has_model | are_few | np.bincount(pool, is_proved, len(pools)).astype(bool)
    line_passes = (is_proved | (line == ABSENT) | lists_lines[pool]) & pool_passes[pool]
    for code in np.unique(pool[~line_passes & pool_passes[pool]]).tolist():
        run = np.arange(*pool.searchsorted([code, code + 1]))
        had = known.lines_of(pools[code]) if pools[code] in known.pools else ()
        is_new = np.array([each != ABSENT and lines[each] not in had for each in line[run].tolist()])
        line_passes[run] |= ~is_new | (len(had) + is_new.sum() <= limits.LINES_WITHOUT_PROBATION)
    if line_passes.all():
        return np.ones(len(rows), bool)
    return ~any_in_row(~line_passes.take(places_in(pairs, cells, len(pools) * width)).T)
