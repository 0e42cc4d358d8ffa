"""What there is to gain: the mean reward of each line and of the best page, overall and by context.

A page x earns the mean reward, plus the weights times x less the average page. So a line that ran on good days, or
beside a good line, or in a good context, gets no credit for that, as it would in its raw mean. A line's mean is of the
visitors who saw its slot, and a page's is of all.
"""

from typing import Literal, NamedTuple

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, ratio, rounded, sum_by
from stream_app.model.decisions.lift import relative
from stream_app.model.inference.contexts import Division, sum_groups
from stream_app.model.inference.estimate import Estimate, interval_of
from stream_app.model.inference.lineup import contrast_variance
from stream_app.snapshots import BestPage, ByContext, ContextFigures

_MOST_GROUPS, _MOST_FIGURES = 32, 768


class _Groups(NamedTuple):
    """By group of contexts, and from `weight` on by line of the division too."""

    windows: Floats
    pages: Floats
    """Faded."""
    mean_reward: Floats
    weight: Floats
    interval: Floats
    gain: Floats


class Gains:
    def __init__(self, found: Estimate, bounds: tuple[float, float]) -> None:
        """No mean reward can lie outside `bounds`."""
        self._found, self._bounds = found, bounds
        strata = found.strata
        self._weights = weights = found.day_weights[strata.day]
        pages, self._mean, variance = found.evidence.moments(weights)
        self._variance = variance * (weights**2 @ strata.pages) / pages**2
        self._average_page = found.day_weights @ strata.shown / pages
        self._average = _slot_averages(self._average_page, found.lineup.same_slot)
        self._gains = found.weight - (found.weight @ self._average)[found.lineup.slot]
        """Each line's mean, less its slot's."""
        self._groups = groups = self._by_group(found.division) if found.division else None
        if groups and found.division:
            # The shared weight leans to the contexts in which a line was compared most. Visitors come as they come.
            self._gains[found.division.lines] = groups.pages @ groups.gain / groups.pages.sum()

    def of_lines(self) -> tuple[Floats, Floats]:
        """Each line's mean and its interval, in the place of a line of its slot on the average page."""
        found, lineup = self._found, self._found.lineup
        (level, of_level), average = (each[0] for each in self._slot_means(0 * found.strata.day, 1)), self._average
        mean = level + self._gains
        variance = found.scale**2 * contrast_variance(found.belief.covariance, average, lineup.slot) + of_level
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
        if len(lineup.picks) > 1:
            pages *= (lineup.slot_total(shares) / np.append(lineup.picks, 1)[lineup.slot]).clip(max=1)
        mean = self._mean + pages @ self._gains
        # The evidence says nothing of leaving a slot empty, so each slot is filled as far as the average page's.
        pages -= pages @ lineup.same_slot @ self._average.T
        covariance = found.scale**2 * pages @ found.belief.covariance @ pages.T
        gap = pages[0] - pages[1]
        variance = found.scale**2 * gap @ found.belief.covariance @ gap
        best, other = mean.clip(*self._bounds).tolist()
        return BestPage(
            lineup.names(lines),
            baseline,
            best,
            interval_of(mean[0], covariance[0, 0] + self._variance).clip(*self._bounds).tolist(),
            other,
            best - other,
            interval_of(np.array(best - other), variance).tolist(),
            *(
                relative(float(mean[0]), float(mean[1]), covariance + self._variance)
                if gap.any()
                else (0.0, [0.0, 0.0])
            ),
        )

    def by_context(self, division: Division) -> ByContext:
        """The busiest groups, and the lines that rank highest in any of them."""
        found, lines, slot = self._found, division.lines, self._found.lineup.slot[division.lines]
        windows, _, mean_reward, weight, interval, gain = self._groups or self._by_group(division)
        levels = self._slot_means(found.group_of_rows(division), len(windows))[0]
        mean = (levels[:, lines] + gain).clip(*self._bounds)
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
        found, strata, lines = self._found, self._found.strata, division.lines
        row_group, count = found.group_of_rows(division), len(division.values)
        windows, pages = sum_by(row_group, strata.pages), sum_by(row_group, self._weights * strata.pages)
        mean_reward = found.evidence.centre + ratio(sum_by(row_group, self._weights * found.evidence.sums), pages)

        # The model has a context's effects grow with its base rate, and these figures are in its own units.
        known = found.memory[:, None] * found.likelihood.diagonal.sum(axis=2)
        levelled, unlevelled = (
            sum_groups(x.sum(axis=0), division.group) for x in (known, known / found.likelihood.level)
        )
        unit = found.scale * np.where(unlevelled > 0, ratio(levelled, unlevelled), 1)[:, None]
        slot, same_slot = found.lineup.slot[lines], found.lineup.same_slot[lines]
        average = _slot_averages(found.lineup.average[lines].sum(axis=1), same_slot)
        weight = unit * (division.mean - (division.mean @ average)[:, slot])
        interval = interval_of(weight, unit**2 * contrast_variance(division.covariance, average, slot))
        usual = _slot_averages(strata.by_line(strata.cell_pages, row_group, count, self._weights)[:, lines], same_slot)
        gain = weight - np.einsum("gl,gls->gs", weight, usual)[:, slot]
        return _Groups(windows, pages, mean_reward, weight, interval, gain)

    def _slot_means(self, row_group: Ints, count: int) -> tuple[Floats, Floats]:
        """By group of rows and by line, the mean reward of the visitors who saw its slot, and that mean's variance."""
        evidence, strata, lineup = self._found.evidence, self._found.strata, self._found.lineup
        twice = strata.cell_pages * self._weights[strata.cell_row]
        pages, sums, squares, twice = (
            strata.slot_total(strata.by_line(each, row_group, count, self._weights))
            for each in (strata.cell_pages, evidence.cell_sums, evidence.cell_squares, twice)
        )
        mean, picks = ratio(sums, pages), np.append(lineup.picks, 1)[lineup.slot]
        variance = (ratio(squares, pages) - mean**2) * ratio(picks * twice, pages**2)
        return np.where(pages > 0, evidence.centre + mean, self._mean), variance


def _slot_averages(shares: Floats, same_slot: Flags) -> Floats:
    """A row per line and a column per slot, which adds up to 1. A slot with no share at all is averaged evenly."""
    weights = (shares[..., None] + 1e-12) * same_slot
    return ratio(weights, weights.sum(axis=-2, keepdims=True))
