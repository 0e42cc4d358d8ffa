"""Finds lines that are logged less often than they are drawn, and pages that are drawn once for many visitors.

A line's sum of w = 1 / propensity is about N, the visitors who could have had it. With g its usual w, the likelihood
ratio of a loss of the share l of its pages is that of a binomial count:

    log ratio = (Σw / g) log(1 - l) - N log(1 - l / g)

It is added over every run of days, and Ville's inequality lets one look as often as one likes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, distinct, ranked, ratio, starts_of, sum_by
from stream_app.model.decisions.week import WEEK
from stream_app.model.inference.lineup import Lineup
from stream_app.model.inference.strata import Strata
from stream_app.model.priors import PRIORS
from stream_app.model.sums.calendar import dates_of
from stream_app.model.sums.eligibility import UNCOMPARED
from stream_app.model.sums.table import Draw
from stream_app.model.sums.tally import ELIGIBLE, HOLDOUT, HOURS
from stream_app.snapshots import Loss
from stream_app.times import DAY

_LOSSES = np.array([PRIORS.tolerated_loss, *PRIORS.losses])
_MOST_NAMED, _MOST_AUDIENCES, _ROUNDING = 8, 24, 1e-6


class Draws(NamedTuple):
    """The lines that were drawn at random, by time, audience and line. An audience is a context and an eligible set."""

    days: Ints
    """By time alone."""
    pages: Floats
    weights: Floats
    squares: Floats
    visitors: Floats

    def by_day(self) -> "Draws":
        starts = starts_of(self.days)
        return Draws(self.days[starts], *(np.add.reduceat(each, starts) for each in self[1:]))

    def of(self, lines: Ints) -> "Draws":
        return Draws(self.days, *(each[..., lines] for each in self[1:]))


class Faults(NamedTuple):
    """Of one set of rivals."""

    losses: list[Loss]
    is_cached: bool
    is_impossible: bool
    """Most of their propensities are."""


class Logging:
    """Of ended and running windows together, so that a fault is often known before the first results are."""

    def __init__(self, windows: Sequence[Strata], lineup: Lineup, changes_ms: list[int]) -> None:
        self._lineup, self._draws = lineup, None
        cells = [sum_by(x.cell_draw * x.dim + x.cell_line, x.cell_pages, len(Draw) * x.dim) for x in windows]
        self._by_draw = np.sum(cells, axis=0).reshape(len(Draw), -1)
        if self._by_draw[Draw.RANDOM].sum() >= PRIORS.due_pages:
            self._draws = _draws_of(windows, lineup, changes_ms)

    def faults(self, lines: Ints) -> Faults:
        by_draw = self._by_draw[:, lines].sum(axis=1)
        is_impossible = bool(by_draw[Draw.IMPOSSIBLE] > max(by_draw[: Draw.CERTAIN].sum(), PRIORS.due_pages))
        if not self._draws or not self._draws.pages[..., lines].any():
            return Faults([], False, is_impossible)
        by_hours = self._draws.of(lines)
        by_day = by_hours.by_day()
        losses = _losses(by_day, self._lineup.names(lines), int(self._lineup.live.sum()))
        shown = int(by_day.pages.any(axis=(0, 1)).sum())
        is_cached = _swings(by_hours, by_day) or _has_monopoly(by_day) or 2 <= len(losses) == shown - 1
        # What all lines lose alike favours none of them.
        return Faults([] if is_cached or len(losses) == shown else losses[:_MOST_NAMED], is_cached, is_impossible)


def _draws_of(windows: Sequence[Strata], lineup: Lineup, changes_ms: list[int]) -> Draws:
    """By eighth of a day, for the busiest audiences."""
    eighths = [each.days[each.day] << HOURS.bits | HOURS.of(each.table.windows.strata) for each in windows]
    codes = [each.context << ELIGIBLE.bits | each.eligible for each in windows]
    times, (audiences, audience) = distinct(np.concatenate(eighths)), ranked(np.concatenate(codes))
    pages = sum_by(audience, np.concatenate([each.pages * (each.eligible != UNCOMPARED) for each in windows]))
    busiest = np.sort(audiences[(-pages).argsort(kind="stable")[: min(_MOST_AUDIENCES, np.count_nonzero(pages))]])
    size, picks = len(times) * len(busiest), np.append(lineup.picks, 1)[lineup.slot]
    sums, drawn_for = np.zeros((4, size, len(picks))), np.zeros(size)
    for strata, time, code in zip(windows, eighths, codes, strict=True):
        at = busiest.searchsorted(code).clip(max=len(busiest) - 1)
        groups, is_kept, held = times.searchsorted(time) * len(busiest) + at, busiest[at] == code, strata.table.windows
        by_cell = [*(strata.table.lines.values * (strata.cell_draw == Draw.RANDOM))]
        by_cell.append(strata.cell_pages * (strata.cell_draw == Draw.CERTAIN))
        sums += [strata.by_line(each, groups, size, is_kept) for each in by_cell]
        drawn_for += sum_by(groups[held.rows], held.values[0] * is_kept[held.rows] * (1 - HOLDOUT.of(held.keys)), size)
    # A line that is sure to be shown still tells that its slot was seen, where there are other places to draw for.
    certain = sums[3] * (picks > 1)
    seen = np.minimum(windows[0].slot_total(sums[0] + certain) / picks, drawn_for[:, None])
    sums[3] = np.maximum(seen - certain, 0)
    by_time = sums.reshape(4, len(times), len(busiest), -1)

    # A line could not be drawn before it joined, and samplers take a while to hear of a change.
    shown = by_time[0].sum(axis=1) > 0
    first = np.where(shown.any(axis=0), shown.argmax(axis=0), len(times))
    has_joined = (np.arange(len(times))[:, None] > first) | (first == first.min())
    changes = np.array(changes_ms, np.int64) // (DAY >> HOURS.bits)
    counted = has_joined & ~np.isin(times, np.append(changes, changes + 1))[:, None]
    return Draws(times >> HOURS.bits, *(each * counted[:, None] for each in by_time))


def log_ratios(draws: Draws, chance: Floats) -> Floats:
    """By day, line and size of loss, against the loss that is tolerated. `chance` is 1 / g."""
    logs = (draws.weights * chance)[..., None] * np.log1p(-_LOSSES)
    logs -= draws.visitors[..., None] * np.log1p(-_LOSSES * chance[..., None])
    ratios: Floats = (logs[..., 1:] - logs[..., :1]).sum(axis=1)
    return ratios


def _losses(draws: Draws, names: list[str], live: int) -> list[Loss]:
    """The lines that surely lost pages in some run of days, and have not surely stopped. The worst come first."""
    needed, found = np.log(2 * len(PRIORS.losses) * live / PRIORS.false_alarms_a_year), []
    chance, most = _believed(draws, needed)
    by_day = np.minimum(log_ratios(draws, chance), most[:, None, None])
    mending = -log_ratios(draws, ratio(draws.weights, draws.squares))
    total = by_day.cumsum(axis=0)
    before = total - by_day
    # Half of the chance of a false alarm goes to a loss from the start, and half to one that begins on another day.
    proof = total - np.minimum(np.minimum.accumulate(before) + np.log(365), 0)
    for line in (proof.max(axis=(0, 2)) > needed).nonzero()[0].tolist():
        runs = total[:, line] - np.minimum.accumulate(before[:, line])
        last, size = np.unravel_index(runs.argmax(), runs.shape)
        if mending[last + 1 :, line, size].sum() < needed:
            days = slice(before[: last + 1, line, size].argmin(), last + 1)
            own, weights, could = (each[days, :, line].ravel() for each in (chance, draws.weights, draws.visitors))
            shown, due, visitors = float(own @ weights), float(own @ could), float((own > 0) @ could)
            # The odds of its pages against the others', as they were logged and as they were drawn.
            kept = shown / max(visitors - shown, 1) / (due / (visitors - due))
            found.append(Loss(names[line], round(max(1 - kept, 0), 3), *dates_of(draws.days[[days.start, last]])))
    return sorted(found, key=lambda loss: -loss.share)


def _believed(draws: Draws, needed: float) -> tuple[Floats, Floats]:
    """Each line's 1 / g by day, or 0 if the day tells nothing of it; and the most evidence that each day can give.

    Where the odds differed within a day, a line may by chance lack the few pages that weigh most, and then nothing
    in its own weights shows it. A loss lasts, so it can be left to several days to tell.
    """
    usual, age = ratio(draws.squares, draws.weights), np.subtract.outer(draws.days, draws.days)
    # The squared coefficient of variation of the weights.
    spread = np.maximum(ratio(usual * draws.pages, draws.weights) - 1, 0)
    by_day = draws.squares, draws.weights, spread > PRIORS.mixed_odds
    squares, weights, mixed_days = (np.tensordot(1.0 * ((age >= 0) & (age < WEEK)), each, 1) for each in by_day)
    of_week = ratio(squares, weights) * (mixed_days > 0)
    # What the commonest line's odds gain the others' lose, so theirs vary more, unless pages are missing that would.
    of_commonest = np.take_along_axis(spread, draws.pages.argmax(axis=2)[..., None], axis=2)
    chance = ratio((draws.pages > 0) * (spread >= of_commonest / 2 - _ROUNDING) * 1.0, np.maximum(usual, of_week))
    return chance, np.where(spread.max(axis=(1, 2)) > _ROUNDING, needed / PRIORS.days_of_loss, np.inf)


def _swings(draws: Draws, by_day: Draws) -> bool:
    """Some line has had far too many pages at some times of the last week, and far too few at others."""
    usual = ratio(by_day.squares, by_day.weights)[by_day.days.searchsorted(draws.days)]
    usual = np.maximum(usual, ratio(draws.squares, draws.weights))
    variance = draws.visitors * np.maximum(usual - 1, 0)
    # Counts of under a page or so are too skewed to be judged by their variance.
    is_telling = (variance >= usual**2) & (draws.days > draws.days[-1] - WEEK)[:, None, None]
    excess = ratio(draws.weights - draws.visitors, np.sqrt(variance)) * is_telling
    return bool((np.minimum((excess > PRIORS.swing).sum(axis=0), (excess < -PRIORS.swing).sum(axis=0)) >= 2).any())


def _has_monopoly(draws: Draws) -> bool:
    """On most of the latest days that can tell, one line has left its rivals hardly any of the pages that were due."""
    visitors = draws.visitors * (draws.pages > 0)
    due = (visitors * (1 - ratio(draws.weights, draws.squares))).sum(axis=1)
    has_all: Flags = ((visitors - draws.pages).sum(axis=1) < PRIORS.monopoly * due) & (due >= PRIORS.due_pages)
    telling = np.flatnonzero(due.max(axis=1) >= PRIORS.due_pages)[-WEEK:]
    return bool(2 * has_all[telling].any(axis=1).sum() > len(telling))
