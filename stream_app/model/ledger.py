"""A pool's observations, as sums by stratum that any later settings can be applied to."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import compress, product
from typing import NamedTuple, TypeVar

import numpy as np

from stream_app import limits
from stream_app.arrays import Flags, Floats, Ints, count, group, places_in, sum_by
from stream_app.model.calendar import Calendar, in_eras
from stream_app.model.pages import pair_cells, pair_table, sum_by_line, sum_by_pair
from stream_app.model.rewards import CLASSES, class_of, classes_of
from stream_app.model.rows import RowStack
from stream_app.model.stacks import Shape
from stream_app.model.tally import CELL, CONTEXT, ELIGIBLE, PART, PERIOD, UNCOMPARED, Field, Keys, Tally, stratum_of
from stream_app.settings.pool import OTHER

LINE_BITS = (limits.LINES_PER_POOL - 1).bit_length()
LINE_MASK = (1 << LINE_BITS) - 1
CLASS = Field(LINE_BITS, (CLASSES - 1).bit_length())

Variates = dict[str, tuple[str, ...]]
_Sums = TypeVar("_Sums", bound="RewardSums")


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


def context_named(variates: Variates, chosen: Sequence[int], values: Ints) -> dict[str, str]:
    """`chosen` are places among the variates, and `values` a place among the values of each."""
    named = list(variates.items())
    return {named[at][0]: named[at][1][value] for at, value in zip(chosen, values.tolist(), strict=True)}


@dataclass
class RewardSums:
    """The sums of one number per window: the reward, or a watched metric."""

    origins: dict[int, float] = field(default_factory=dict)
    """A reward of each class. Sums are of distances from it, so a large offset costs no precision."""
    totals: Tally = field(default_factory=lambda: Tally.empty(3))
    """By stratum, class and holdout: pages, distances, and their squares."""
    lines: Tally = field(default_factory=lambda: Tally.empty(2))
    """By stratum, class and line: pages and distances."""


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
            zeros = Tally(CLASS.cleared(keys), values)
            tallies.append(Tally.summed([zeros, some]))
            tallies[-1].keep(tallies[-1].values[0] > 0)
        return replace(self, origins=metric.origins | {0: 0.0}, totals=tallies[0], lines=tallies[1], watched={})

    def _by_period(self) -> list[Tally]:
        return [tally for sums in (self, *self.watched.values()) for tally in (sums.totals, sums.lines)]


class Addition(NamedTuple):
    """Rows for one ledger."""

    ledger: Ledger
    rows: RowStack
    columns: tuple[int, ...]
    """That of `Rows.watch` for each metric of the ledger."""
    dim: int
    exclude: Ints

    def shape(self) -> Shape:
        return 1 << self.dim.bit_length(), self.columns, self.rows.rows.watch.shape[1]


def add_to_ledgers(additions: Sequence[Addition]) -> None:
    """They have one shape, and no ledger comes twice."""
    ledgers, dim = [each.ledger for each in additions], max(each.dim for each in additions)
    stack, exclude = RowStack.of([each.rows for each in additions]), in_eras([each.exclude for each in additions])
    rows, (days, counts, of_row, pool, day, part, context, eligible) = stack.rows, stack.strata
    calendar = Calendar.stacked([each.calendar for each in ledgers]).plus(days, counts, exclude)
    for ledger, own in zip(ledgers, calendar.unstacked(len(ledgers)), strict=True):
        ledger.regroup(own)
    period, block = (each[day] for each in calendar.groups_of(days))

    strata, stratum = Keys.ranked(pool, PART.set(stratum_of(period, context, eligible), part), CONTEXT)
    stratum = stratum.take(of_row)
    _add_rewards(ledgers, strata, stratum, rows.reward, rows.holdout, rows.pages, dim)
    for metric, column in enumerate(additions[0].columns):
        if len(some := (rows.watch[:, column] != 0).nonzero()[0]):
            sums = [[*each.watched.values()][metric] for each in ledgers]
            _add_rewards(
                sums, strata, stratum[some], rows.watch[some, column], rows.holdout[some], rows.pages[some], dim
            )
    context = context * np.array([each.pairs_by_context for each in ledgers])[pool]
    heads, head = Keys.ranked(pool, stratum_of(block, context, eligible), CONTEXT)
    keys, pages = sum_by_pair(heads, head.take(of_row), rows.pages, dim)
    keys.add_to([each.pairs for each in ledgers], pages)


def _add_rewards(
    pools: Sequence[RewardSums], strata: Keys, stratum: Ints, reward: Floats, holdout: Flags, pages: Ints, dim: int
) -> None:
    """`stratum` is each page's place among the `strata`."""
    # Most rewards are 0, and most of the others are the origin of their class. Those only need counting.
    some = (reward != 0).nonzero()[0]
    classes, class_at = classes_of(class_of(reward[some]), CLASSES)
    codes = stratum * len(classes)
    codes[some] += class_at
    kinds, head = group(codes, len(strata.keys) * len(classes))
    heads = strata.cells(kinds // len(classes), classes[kinds % len(classes)] << CLASS.shift)
    for each in compress(pools, np.diff(heads.bounds)):
        each.origins.setdefault(0, 0.0)
    pool = np.arange(len(pools)).repeat(np.diff(strata.bounds)).take(stratum[some])
    distance = reward[some] - _origins_of(pools, classes, pool * len(classes) + class_at, reward[some])
    apart = distance != 0
    some, distance, cell = some[apart], distance[apart], 2 * head + holdout
    cells, counts = count(cell, 2 * len(kinds))
    at = places_in(cells, cell[some], 2 * len(kinds))
    totals = [counts, sum_by(at, distance, len(cells)), sum_by(at, distance**2, len(cells))]
    heads.cells(cells >> 1, cells & 1).add_to([each.totals for each in pools], np.array(totals))
    keys, sums = sum_by_line(heads, head, pages, dim, some, distance[None])
    keys.add_to([each.lines for each in pools], sums)


def _origins_of(pools: Sequence[RewardSums], classes: Ints, kind: Ints, rewards: Floats) -> Floats:
    """Of each reward, whose `kind` numbers its pool and class. The first of a kind becomes its origin."""
    origins = np.zeros(len(pools) * len(classes))
    for at in np.bincount(kind).nonzero()[0].tolist():
        known, own = pools[at // len(classes)].origins, int(classes[at % len(classes)])
        if own not in known:
            known[own] = float(rewards[(kind == at).argmax()])
        origins[at] = known[own]
    return origins.take(kind)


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
        shift, (pages, distances, squares) = shifts.take(CLASS.of(part.totals.keys)), part.totals.values
        moved = [pages, distances + pages * shift, squares + shift * (2 * distances + pages * shift)]
        totals.append(Tally(part.totals.keys, np.array(moved)))
        shift, (pages, distances) = shifts.take(CLASS.of(part.lines.keys)), part.lines.values
        lines.append(Tally(part.lines.keys, np.array([pages, distances + pages * shift])))
    return RewardSums(origins, Tally.summed(totals), Tally.summed(lines))
