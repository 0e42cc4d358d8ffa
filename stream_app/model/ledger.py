"""A pool's observations, as sums by stratum that any later settings can be applied to."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np

from stream_app import limits
from stream_app.model.arrays import (
    Flags,
    Floats,
    Ints,
    count,
    group,
    number_runs,
    places_in,
    ranked,
    run_starts,
    sum_by,
)
from stream_app.model.calendar import Calendar
from stream_app.model.pages import pair_cells, pair_table, pairs_on, sum_by_line
from stream_app.model.rewards import CLASSES, class_of, classes_of
from stream_app.model.tally import CELL, CONTEXT, ELIGIBLE, PART, PERIOD, UNCOMPARED, Tally, stratum_of
from stream_app.settings.pool import OTHER
from stream_app.times import DAY

LINE_BITS = (limits.LINES_PER_POOL - 1).bit_length()
LINE_MASK = (1 << LINE_BITS) - 1

Variates = dict[str, tuple[str, ...]]
_Sums = TypeVar("_Sums", bound="RewardSums")


class Rows(NamedTuple):
    """Observations in the pool's own codes."""

    time: Ints
    reward: Floats
    holdout: Flags
    context: Ints
    eligible: Ints
    pages: Ints
    watch: Floats
    """A column for each watched metric. The first is the sign-up."""
    activity: Ints
    """A bit for each step that had a sign of life, or -1 where signs are not learned from."""

    def take(self, rows: Flags) -> "Rows":
        return Rows._make(column[rows] for column in self)


def context_code(variates: Variates, context: Mapping[str, str]) -> int:
    """The last variate varies fastest. A value that is missing or not declared is `other`."""
    code = 0
    for name, values in variates.items():
        value = context.get(name)
        code = code * len(values) + values.index(value if value in values else OTHER)
    return code


def context_recoding(old: Variates, new: Variates) -> Ints:
    """The new code of each old one."""
    return np.array([context_code(new, dict(zip(old, values, strict=True))) for values in product(*old.values())])


class Strata(NamedTuple):
    """Some rows by day, part of the day, context and eligible set. From `day` on, there is an entry for each."""

    days: Ints
    counts: Ints
    """By day."""
    of_row: Ints
    day: Ints
    """A place among the `days`."""
    part: Ints
    context: Ints
    eligible: Ints


def strata_of(rows: Rows) -> Strata:
    codes = rows.time // (DAY >> PART.bits)
    first = int(codes.min()) >> PART.bits
    codes -= first << PART.bits
    sizes = int(rows.context.max()) + 1, int(rows.eligible.max()) + 1
    shape = ((int(codes.max()) >> PART.bits) + 1, 1 << PART.bits, *sizes)
    for column, size in zip((rows.context, rows.eligible), sizes, strict=True):
        if size > 1:
            codes *= size
            codes += column
    present, counts = count(codes, math.prod(shape))
    day, *others = np.unravel_index(present, shape)
    begins = run_starts(day)
    by_day = np.add.reduceat(counts, begins.nonzero()[0])
    of_row = places_in(present, codes, math.prod(shape))
    return Strata(day[begins] + first, by_day, of_row, number_runs(begins), *others)


def context_named(variates: Variates, chosen: Sequence[int], values: Ints) -> dict[str, str]:
    """`chosen` are places among the variates, and `values` a place among the values of each."""
    named = list(variates.items())
    return {named[at][0]: named[at][1][value] for at, value in zip(chosen, values.tolist(), strict=True)}


def class_in(keys: Ints) -> Ints:
    return keys >> LINE_BITS & CLASSES - 1


@dataclass
class RewardSums:
    """The sums of one number per window: the reward, or a watched metric."""

    origins: dict[int, float] = field(default_factory=dict)
    """A reward of each class. Sums are of distances from it, so a large offset costs no precision."""
    totals: Tally = field(default_factory=lambda: Tally.empty(3))
    """By stratum, class and holdout: pages, distances, and their squares."""
    lines: Tally = field(default_factory=lambda: Tally.empty(2))
    """By stratum, class and line: pages and distances."""

    def add_rewards(self, strata: Ints, stratum: Ints, reward: Floats, holdout: Flags, pages: Ints, dim: int) -> None:
        """`stratum` is each page's place among the keys `strata`."""
        # Most rewards are 0, and most of the others are the origin of their class. Those only need counting.
        some = (reward != 0).nonzero()[0]
        classes, class_at = classes_of(class_of(reward[some]), CLASSES)
        distance = reward[some] - self._origins_of(classes, class_at, reward[some]).take(class_at)
        codes = stratum * len(classes)
        codes[some] += class_at
        heads, head = group(codes, len(strata) * len(classes))
        heads, head_at = ranked(strata[heads // len(classes)] | classes[heads % len(classes)] << LINE_BITS)
        head = head_at.take(head)
        apart = distance != 0
        some, distance, cell = some[apart], distance[apart], 2 * head + holdout
        cells, counts = count(cell, 2 * len(heads))
        at = places_in(cells, cell[some], 2 * len(heads))
        totals = [counts, sum_by(at, distance, len(cells)), sum_by(at, distance**2, len(cells))]
        self.totals.add(heads[cells >> 1] | cells & 1, np.array(totals))
        self.lines.add(*sum_by_line(heads, head, pages, dim, some, distance[None]))

    def _origins_of(self, classes: Ints, class_at: Ints, rewards: Floats) -> Floats:
        for at, each in enumerate(classes.tolist()):
            if each not in self.origins:
                self.origins[each] = float(rewards[(class_at == at).argmax()]) if each else 0.0
        return np.array([self.origins[each] for each in classes.tolist()])


@dataclass
class Ledger(RewardSums):
    """Windows that were recorded with the same variates and the same watched metrics."""

    calendar: Calendar = field(default_factory=Calendar.empty)
    pairs: Tally = field(default_factory=lambda: Tally.empty(1))
    """By pair of lines, in strata that have blocks for periods, and whole days: pages."""
    pairs_by_context: bool = True
    variates: Variates = field(default_factory=dict)
    """What its context codes stand for."""
    watched: dict[str, RewardSums] = field(default_factory=dict)
    """By what the metric measures, in the order of `Rows.watch`. They leave out zeros, which most windows are."""

    def add(self, rows: Rows, strata_of_rows: Strata, dim: int, exclude: Ints) -> None:
        days, counts, stratum, day, part, context, eligible = strata_of_rows
        self.regroup(self.calendar.plus(days, counts, exclude))
        at = self.calendar.days.searchsorted(days)[day]
        strata = PART.set(stratum_of(self.calendar.periods[at], context, eligible), part)

        self.add_rewards(strata, stratum, rows.reward, rows.holdout, rows.pages, dim)
        for sums, values in zip(self.watched.values(), rows.watch.T, strict=True):
            if len(some := (values != 0).nonzero()[0]):
                sums.add_rewards(strata, stratum[some], values[some], rows.holdout[some], rows.pages[some], dim)
        blocks = stratum_of(self.calendar.blocks[at], context * self.pairs_by_context, eligible)
        heads, head = ranked(blocks)
        add_pairs(self.pairs, heads, head.take(stratum), rows.pages, dim)

    def regroup(self, calendar: Calendar) -> None:
        """Takes a calendar that has all of this one's days, and merges periods and blocks as that one does."""
        merges, self.calendar = self.calendar.merges(calendar), calendar
        for tallies, keys in zip((self._by_period(), [self.pairs]), merges, strict=True):
            if keys:
                for tally in tallies:
                    strata = tally.strata()
                    tally.move(strata, PERIOD.set(strata, keys.new[keys.old.searchsorted(PERIOD.of(strata))]))

    def has_variates(self, variates: Variates) -> bool:
        """Their order counts too, since it gives the codes."""
        return list(variates.items()) == list(self.variates.items())

    def recode_contexts(self, variates: Variates) -> None:
        if not self.has_variates(variates):
            codes = context_recoding(self.variates, variates)
            for tally in self._by_period() + [self.pairs] * self.pairs_by_context:
                tally.recode(CONTEXT, codes.take)
            self.variates = variates

    def pool_pairs(self) -> None:
        """From now on, pairs are counted over all contexts together."""
        if self.pairs_by_context:
            self.pairs.recode(CONTEXT, np.zeros_like)
            self.pairs_by_context = False

    def forget_sets(self, codes: Sequence[int]) -> None:
        """The pages of these eligible sets are compared no longer."""
        kept = np.arange(UNCOMPARED + 1)
        kept[codes] = UNCOMPARED
        for tally in (*self._by_period(), self.pairs):
            tally.recode(ELIGIBLE, kept.take)

    def forget(self, lines: Ints, dim: int) -> None:
        """Makes it as if no page had had these lines."""
        kept = np.ones(dim, bool)
        kept[lines] = False
        for sums in (self, *self.watched.values()):
            sums.lines.keep(kept.take(sums.lines.keys & LINE_MASK))
        kept_pairs = np.ones(pair_cells(dim), bool)
        kept_pairs[pair_table(np.arange(dim))[lines]] = False
        self.pairs.keep(kept_pairs.take(CELL.of(self.pairs.keys)))

    def of_metric(self, measure: str) -> "Ledger":
        """A ledger of the same windows, with a watched metric as their reward. Its zeros are the pages left over."""
        metric, tallies = self.watched[measure], []
        for every, some in ((self.totals, metric.totals), (self.lines, metric.lines)):
            keys = np.concatenate([every.keys, some.keys])
            values = np.zeros((len(every.values), len(keys)))
            values[0] = np.concatenate([every.values[0], -some.values[0]])
            zeros = Tally(keys - (class_in(keys) << LINE_BITS), values)
            tallies.append(Tally.summed([zeros, some]))
            tallies[-1].keep(tallies[-1].values[0] > 0)
        return replace(self, origins=metric.origins | {0: 0.0}, totals=tallies[0], lines=tallies[1], watched={})

    def _by_period(self) -> list[Tally]:
        return [tally for sums in (self, *self.watched.values()) for tally in (sums.totals, sums.lines)]


def add_pairs(pairs: Tally, heads: Ints, head: Ints, pages: Ints, dim: int) -> None:
    """Counts each page's pairs of lines under its key. `head` is its place among the sorted, distinct `heads`."""
    width, added = pair_cells(dim), Tally.empty(1)
    for cells, offsets in pairs_on(pages, head * width):
        codes, counts = count((offsets + cells).ravel(), len(heads) * width)
        at = codes // width
        cell = codes - at * width
        is_pair = cell > 0
        added.add((heads[at] + cell)[is_pair], counts[is_pair].astype(float)[None])
    pairs.add(added.keys, added.values)


def merged(ledgers: Sequence[Ledger], variates: Variates, exclude: Ints, pairs_by_context: bool = True) -> Ledger:
    """A ledger of all their windows, in these variates, with the metrics that all have. They are left as they are."""
    if not ledgers:
        return Ledger(variates=variates)
    pairs_by_context &= all(each.pairs_by_context for each in ledgers)
    if len(ledgers) == 1 and ledgers[0].has_variates(variates) and ledgers[0].pairs_by_context == pairs_by_context:
        return ledgers[0]
    calendar = Calendar.union([each.calendar for each in ledgers], exclude)
    measures = [measure for measure in ledgers[0].watched if all(measure in each.watched for each in ledgers)]
    parts = []
    for each in ledgers:
        parts.append(part := _shallow(each))
        part.pairs, part.watched = copy(each.pairs), {measure: _shallow(each.watched[measure]) for measure in measures}
        if not pairs_by_context:
            part.pool_pairs()
        part.recode_contexts(variates)
        part.regroup(calendar)
    if len(parts) == 1:
        return parts[0]
    goal, pairs = _summed(parts), Tally.summed([part.pairs for part in parts])
    watched = {measure: _summed([part.watched[measure] for part in parts]) for measure in measures}
    return Ledger(goal.origins, goal.totals, goal.lines, calendar, pairs, pairs_by_context, variates, watched)


def _shallow(sums: _Sums) -> _Sums:
    """A copy whose tallies can be moved without harm to these."""
    return replace(sums, totals=copy(sums.totals), lines=copy(sums.lines))


def _summed(parts: Sequence[RewardSums]) -> RewardSums:
    """Each part's distances are shifted to be from the same origins."""
    origins = {each: origin for part in reversed(parts) for each, origin in part.origins.items()}
    totals, lines = [], []
    for part in parts:
        shifts = np.zeros(CLASSES)
        shifts[list(part.origins)] = [origin - origins[each] for each, origin in part.origins.items()]
        shift, (pages, distances, squares) = shifts.take(class_in(part.totals.keys)), part.totals.values
        moved = [pages, distances + pages * shift, squares + shift * (2 * distances + pages * shift)]
        totals.append(Tally(part.totals.keys, np.array(moved)))
        shift, (pages, distances) = shifts.take(class_in(part.lines.keys)), part.lines.values
        lines.append(Tally(part.lines.keys, np.array([pages, distances + pages * shift])))
    return RewardSums(origins, Tally.summed(totals), Tally.summed(lines))
