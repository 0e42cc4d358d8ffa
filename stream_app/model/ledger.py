"""A pool's observations, as sums by period and context that any later settings can be applied to."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stream_app import limits
from stream_app.model.arrays import Flags, Floats, Ints, count, group
from stream_app.model.calendar import Calendar
from stream_app.model.pages import by_length, pair_cells, pair_table, pairs_on
from stream_app.model.rewards import CLASSES, class_of
from stream_app.model.tally import Tally, cell_of, context_of, period_of, stratum_of
from stream_app.times import DAY

LINE_BITS = (limits.LINES_PER_POOL - 1).bit_length()
LINE_MASK = (1 << LINE_BITS) - 1


class Rows(NamedTuple):
    """Observations in the pool's own codes."""

    time: Ints
    reward: Floats
    holdout: Flags
    context: Ints
    pages: Ints


@dataclass
class Ledger:
    calendar: Calendar = field(default_factory=Calendar.empty)
    origins: dict[int, float] = field(default_factory=dict)
    """A reward of each class. Sums are of distances from it, so a large offset costs no precision."""
    totals: Tally = field(default_factory=lambda: Tally.empty(3))
    """By period, context, class and holdout: pages, distances, and their squares."""
    lines: Tally = field(default_factory=lambda: Tally.empty(2))
    """By period, context, class and line: pages and distances."""
    pairs: Tally = field(default_factory=lambda: Tally.empty(1))
    """By block, context and pair of lines: pages."""
    pairs_by_context: bool = True

    def add(self, rows: Rows, dim: int, exclude: Ints) -> None:
        day = rows.time // DAY
        first = int(day.min())
        days, day_at = group(day - first, int(day.max()) - first + 1)
        days += first
        self.regroup(exclude, days, np.bincount(day_at))
        classes, class_at = group(class_of(rows.reward), CLASSES)
        distance = rows.reward - self._origins_of(classes, class_at, rows.reward).take(class_at)

        # Pages of one kind have the same day, context, class and holdout, and so the same keys but for their lines.
        shape = (len(days), int(rows.context.max()) + 1, len(classes), 2)
        codes = ((day_at * shape[1] + rows.context) * shape[2] + class_at) * 2 + rows.holdout
        kinds, kind = group(codes, shape[0] * shape[1] * shape[2] * 2)
        day_at, context, class_at, holdout = np.unravel_index(kinds, shape)
        at = self.calendar.days.searchsorted(days)[day_at]
        heads = stratum_of(self.calendar.periods[at], context) | classes[class_at] << LINE_BITS

        keys, key_at = np.unique(heads | holdout, return_inverse=True)
        key_at = key_at.take(kind)
        self.totals.add(keys, np.array([np.bincount(key_at, each) for each in (None, distance, distance**2)], float))
        self._add_lines(heads, kind, rows.pages, distance, dim)
        self._add_pairs(stratum_of(self.calendar.blocks[at], context * self.pairs_by_context), kind, rows.pages, dim)

    def regroup(self, exclude: Ints, days: Ints | None = None, counts: Ints | None = None) -> None:
        """Notes more observations on these days, and merges the periods and blocks that have grown old."""
        before, nothing = self.calendar, np.zeros(0, np.int64)
        after = self.calendar = before.plus(
            nothing if days is None else days, nothing if counts is None else counts, exclude
        )
        at = after.days.searchsorted(before.days)
        for tallies, old, new in (
            ((self.totals, self.lines), before.periods, after.periods[at]),
            ((self.pairs,), before.blocks, after.blocks[at]),
        ):
            if (old != new).any():
                keys, first = np.unique(old, return_index=True)
                for tally in tallies:
                    tally.move(stratum_of(keys, 0), stratum_of(new[first], 0))

    def recode_contexts(self, codes: Ints) -> None:
        """`codes` has the new code of each old one."""
        for tally in (self.totals, self.lines, *[self.pairs] * self.pairs_by_context):
            strata = tally.strata()
            tally.move(strata, stratum_of(period_of(strata), codes[context_of(strata)]))

    def pool_pairs(self) -> None:
        """From now on, pairs are counted over all contexts together."""
        strata = self.pairs.strata()
        self.pairs.move(strata, stratum_of(period_of(strata), 0))
        self.pairs_by_context = False

    def forget(self, lines: Ints, dim: int) -> None:
        """Makes it as if no page had had these lines."""
        kept = np.ones(dim, bool)
        kept[lines] = False
        self.lines.keep(kept.take(self.lines.keys & LINE_MASK))
        kept_pairs = np.ones(pair_cells(dim), bool)
        kept_pairs[pair_table(np.arange(dim))[lines]] = False
        self.pairs.keep(kept_pairs.take(cell_of(self.pairs.keys)))

    def _origins_of(self, classes: Ints, class_at: Ints, rewards: Floats) -> Floats:
        if not self.origins.keys() >= set(classes.tolist()):
            _, first = np.unique(class_at, return_index=True)
            self.origins = dict(zip(classes.tolist(), rewards[first].tolist(), strict=True)) | self.origins
        return np.array([self.origins[each] for each in classes.tolist()])

    def _add_lines(self, heads: Ints, kind: Ints, pages: Ints, distance: Floats, dim: int) -> None:
        heads, head_at = np.unique(heads, return_inverse=True)
        width, parts = dim + 1, list(by_length(pages))
        offsets = (head_at * width + 1).take(kind)
        codes, at = group(np.concatenate([(offsets[rows] + part).ravel() for rows, part in parts]), len(heads) * width)
        distances = np.concatenate([np.tile(distance[rows], len(part)) for rows, part in parts])
        sums = np.array([np.bincount(at), np.bincount(at, distances)], float)
        head, line = np.divmod(codes, width)
        self.lines.add((heads[head] + line - 1)[line > 0], sums.compress(line > 0, axis=1))

    def _add_pairs(self, heads: Ints, kind: Ints, pages: Ints, dim: int) -> None:
        heads, head_at = np.unique(heads, return_inverse=True)
        width, added = pair_cells(dim), Tally.empty(1)
        for cells, offsets in pairs_on(pages, (head_at * width).take(kind)):
            codes, counts = count((offsets + cells).ravel(), len(heads) * width)
            head, cell = np.divmod(codes, width)
            added.add((heads[head] + cell)[cell > 0], counts[cell > 0].astype(float)[None])
        self.pairs.add(added.keys, added.values)
