"""What there is to gain: the mean reward of each line and of the best page, overall and by context.

A page x earns the mean reward, plus the weights times x less the average page. So a line that ran on good days, or
beside a good line, or in a good context, gets no credit for that, as it would in its raw mean. A line's mean is of its
*audience*, the visitors who saw its slot and were eligible for it. A page's is of all.
"""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from stream_app.arrays import Floats, Ints, ranked, ratio, rounded, sum_by
from stream_app.model.decisions.lift import relative
from stream_app.model.decisions.rivals import EligibleLines
from stream_app.model.inference.contexts import Division, sum_groups
from stream_app.model.inference.estimate import Estimate, interval_of
from stream_app.model.inference.lineup import contrast_variance
from stream_app.snapshots import BestPage, ByContext, ContextFigures

_MOST_GROUPS, _MOST_FIGURES = 32, 768


class _Groups(NamedTuple):
    """By group of contexts, and from `weight` on by line of the division too."""

    windows: Floats
    mean_reward: Floats
    weight: Floats
    interval: Floats


class Gains:
    def __init__(self, found: Estimate, sets: EligibleLines, bounds: tuple[float, float]) -> None:
        """No mean reward can lie outside `bounds`."""
        self._found, self._bounds, strata = found, bounds, found.strata
        self._weights = found.day_weights[strata.day]
        codes, self._code = ranked(strata.eligible)
        self._has = sets.has[codes]

        # The shared weight leans to the contexts in which a line was compared most. Visitors come as they come.
        self._group, weight = 0 * strata.day, found.weight[None]
        if division := found.division:
            self._group, weight = found.group_of_rows(division), weight.repeat(len(division.values), axis=0)
            self._groups = self._by_group(division)
            weight[:, division.lines] = self._groups.weight
        self._count, evidence = len(weight), found.evidence
        self._pages = pages = self._in_audience(strata.cell_pages)
        self._sums = self._in_audience(evidence.cell_sums)
        usual = self._in_audience(strata.cell_pages * weight[self._group[strata.cell_row], strata.cell_line])
        self._gains = weight - ratio(usual, pages)
        """By group and line: its mean, less its audience's."""
        self._gain = np.average(self._gains, axis=0, weights=pages + 1e-12)

    def of_lines(self) -> tuple[Floats, Floats]:
        """Each line's mean and its interval, in the place of a line of its slot on its audience's average page."""
        found, strata, slot, pages = self._found, self._found.strata, self._found.lineup.slot, self._pages.sum(axis=0)
        level, picks = ratio(self._sums.sum(axis=0), pages), np.append(found.lineup.picks, 1)[slot]
        squares, twice = (
            self._in_audience(each).sum(axis=0)
            for each in (found.evidence.cell_squares, strata.cell_pages * self._weights[strata.cell_row])
        )
        variance = (ratio(squares, pages) - level**2) * ratio(picks * twice, pages**2)
        variance += found.scale**2 * contrast_variance(found.belief.covariance, self._usual, np.arange(len(slot)))
        mean = found.evidence.centre + level + self._gain
        return mean.clip(*self._bounds), interval_of(mean, variance).clip(*self._bounds)

    def of_page(self, lines: Ints, shares: Floats) -> BestPage:
        """`shares` has the part of recent pages that had each line, which tells how many visitors see each slot."""
        found, lineup = self._found, self._found.lineup
        pages = np.zeros((2, len(lineup.ids)))
        pages[0, lines] = 1
        baseline: Literal["control", "uniform"] = "control" if lineup.control.any() else "uniform"
        if baseline == "control":
            pages[1] = lineup.control
        else:
            for slot, pick in enumerate(lineup.picks):
                pages[1, lineup.rivals(slot)] = min(1, pick / max(len(lineup.rivals(slot)), 1))
        # A slot that has no leader yet stays as it is.
        pages[0] = np.where(lineup.slot_total(pages[0]) > 0, pages[0], pages[1])
        if len(lineup.picks) > 1:
            pages *= (lineup.slot_total(shares) / np.append(lineup.picks, 1)[lineup.slot]).clip(max=1)
        count, level, variance = found.evidence.moments(self._weights)
        mean, of_level = level + pages @ self._gain, variance * (self._weights**2 @ found.strata.pages) / count**2
        # The evidence says nothing of leaving a slot empty, so each slot is filled as far as the average page's.
        pages -= pages @ self._usual.T
        covariance = found.scale**2 * pages @ found.belief.covariance @ pages.T
        gap = pages[0] - pages[1]
        variance = found.scale**2 * gap @ found.belief.covariance @ gap
        best, other = mean.clip(*self._bounds).tolist()
        return BestPage(
            lineup.names(lines),
            baseline,
            best,
            interval_of(mean[0], covariance[0, 0] + of_level).clip(*self._bounds).tolist(),
            other,
            best - other,
            interval_of(np.array(best - other), variance).tolist(),
            *(relative(float(mean[0]), float(mean[1]), covariance + of_level) if gap.any() else (0.0, [0.0, 0.0])),
        )

    def by_context(self, division: Division) -> ByContext:
        """The busiest groups, and the lines that rank highest in any of them."""
        found, lines, slot = self._found, division.lines, self._found.lineup.slot[division.lines]
        windows, mean_reward, weight, interval = self._groups
        level = np.where(self._pages > 0, found.evidence.centre + ratio(self._sums, self._pages), mean_reward[:, None])
        mean = (level + self._gains)[:, lines].clip(*self._bounds)
        groups = np.sort((-windows).argsort(kind="stable")[:_MOST_GROUPS])
        live = found.lineup.live[lines]
        ranked = np.where(live, division.mean[groups].round(9), -np.inf)
        above = ((ranked[:, None, :] > ranked[:, :, None]) & (slot[:, None] == slot)).sum(axis=2).min(axis=0)
        winners = int((above < np.append(found.lineup.picks, 0)[slot]).sum())
        kept = np.sort(above.argsort(kind="stable")[: max(winners, _MOST_FIGURES // len(groups))])
        figures = (rounded(each[groups][:, kept]) for each in (weight, interval, mean))
        return ByContext(
            division.chance,
            list(found.context_of(0)),
            lines[kept].tolist(),
            [
                ContextFigures(found.context_of(group), int(windows[group]), float(mean_reward[group]), *own)
                for group, *own in zip(groups.tolist(), *figures, strict=True)
            ],
        )

    def _by_group(self, division: Division) -> _Groups:
        found, strata, lines, row_group = self._found, self._found.strata, division.lines, self._group
        windows, pages = sum_by(row_group, strata.pages), sum_by(row_group, self._weights * strata.pages)
        mean_reward = found.evidence.centre + ratio(sum_by(row_group, self._weights * found.evidence.sums), pages)

        # The model has a context's effects grow with its base rate, and these figures are in its own units.
        known = found.memory[:, None] * found.likelihood.diagonal.sum(axis=2)
        levelled, unlevelled = (
            sum_groups(x.sum(axis=0), division.group) for x in (known, known / found.likelihood.level)
        )
        unit = found.scale * np.where(unlevelled > 0, ratio(levelled, unlevelled), 1)[:, None]
        slot, members = found.lineup.slot[lines], (found.lineup.average + 1e-12 * found.lineup.same_slot)[lines]
        average = ratio(members, members.sum(axis=0))
        weight = unit * (division.mean - (division.mean @ average)[:, slot])
        interval = interval_of(weight, unit**2 * contrast_variance(division.covariance, average, slot))
        return _Groups(windows, mean_reward, weight, interval)

    def _in_audience(self, by_cell: Floats) -> Floats:
        """By group and line, the faded sum over the places that its slot has on its audience's pages."""
        strata, codes = self._found.strata, len(self._has)
        sums = strata.by_line(by_cell, self._group * codes + self._code, self._count * codes, self._weights)
        totals: Floats = (strata.slot_total(sums).reshape(self._count, codes, -1) * self._has).sum(axis=1)
        return totals

    @cached_property
    def _usual(self) -> Floats:
        """A column for each line, with the share of those places that each line had."""
        strata = self._found.strata
        shown = strata.by_line(strata.cell_pages, self._code, len(self._has), self._weights)
        places = (shown.T @ self._has + 1e-12) * np.equal.outer(strata.slot, strata.slot)
        shares: Floats = places / places.sum(axis=0)
        return shares
