"""A pool's results by day and line, and each line's weight as it came to be."""

import math
from typing import Any

import numpy as np

from stream_app.arrays import Floats, Ints, distinct, number_runs, rounded, run_starts, starts_of, sum_by
from stream_app.model.inference.estimate import Estimate, interval_of
from stream_app.model.inference.evidence import Evidence
from stream_app.model.inference.likelihood import likelihood_of, most_epochs
from stream_app.model.inference.lineup import contrast_variance
from stream_app.model.inference.matrices import applied, inverse, plus_diagonal
from stream_app.model.inference.strata import Strata
from stream_app.model.publishing.reading import Reading
from stream_app.model.publishing.records import HEAD, Record, body_of, room_for
from stream_app.model.sums.calendar import dates_of
from stream_app.snapshots import History, LineHistory

# No more than this would fit in a record.
_MOST_NUMBERS = 200_000
# Past weights are solved for as many days as take about this many steps, at lines cubed each, and have something new.
_MOST_STEPS, _NEW_OBSERVATIONS = 3e7, 100


def history_record(reading: Reading) -> Record:
    """One that would be too large has fewer and longer periods, and in the end no metrics."""
    room = _MOST_NUMBERS // ((len(reading.entries) + 1) * (4 + len(reading.metrics)))
    while True:
        record = _history(reading, max(room, 1), with_metrics=room > 0)
        if (fits := room_for(body := body_of(record))) >= 1 or room < 1:
            return body
        room = int(len(record.dates) * fits * 0.9) or int(len(record.dates) > 1)


def _history(reading: Reading, room: int, with_metrics: bool) -> History:
    strata = reading.strata
    firsts = _first_days(strata.days[distinct(strata.day)], room)
    lasts = strata.days[np.append(strata.days.searchsorted(firsts)[1:], len(strata.days))[: len(firsts)] - 1]

    def by_line(evidence: Evidence, by_cell: Floats) -> Floats:
        own = evidence.strata
        return own.by_line(by_cell, firsts.searchsorted(own.days[own.day], "right") - 1, len(firsts)).T

    watch = {}
    for name, measured in reading.metrics.items():
        if with_metrics and len(days := measured.whole.strata.days):
            since, sums = firsts.searchsorted(days[0], "right") - 1, by_line(measured.whole, measured.whole.cell_values)
            watch[name] = [[None] * since + row[since:] for row in sums.tolist()]
    weights, intervals = ([[None] * strata.dim] * len(firsts) for _ in range(2))
    if found := reading.goal.estimate:
        for day, weight, interval in zip(*_past_weights(found), strict=True):
            if (at := int(firsts.searchsorted(day, "right")) - 1) == len(firsts) - 1 or day == lasts[at]:
                weights[at], intervals[at] = weight, interval
    columns = (
        reading.slot_of_lines,
        by_line(reading.goal.whole, strata.cell_pages).astype(np.int64).tolist(),
        by_line(reading.goal.whole, reading.goal.whole.cell_values).tolist(),
        *(_transposed(each, strata.dim) for each in (weights, intervals)),
    )
    lines = [
        LineHistory(
            id=name,
            slot=slot,
            windows=shown,
            reward=reward,
            watch={metric: rows[at] for metric, rows in watch.items()},
            weight=weight,
            interval=interval,
        )
        for at, (name, slot, shown, reward, weight, interval) in enumerate(zip(reading.entries, *columns, strict=True))
    ]
    return History(kind="history", **HEAD, dates=dates_of(firsts), days=(lasts - firsts + 1).tolist(), lines=lines)


def _transposed(rows: list[list[Any]], columns: int) -> list[list[Any]]:
    return list(map(list, zip(*rows, strict=True))) if rows else [[] for _ in range(columns)]


def _first_days(firsts: Ints, room: int) -> Ints:
    """Of at most `room` periods. The latest half of them stay as they are."""
    if len(firsts) <= room:
        return firsts
    older = len(firsts) - room // 2
    return np.append(firsts[: older : math.ceil(older / (room - room // 2))], firsts[older:])


def _past_weights(found: Estimate) -> tuple[list[int], list[Any], list[Any]]:
    """Some days, and the weights and intervals from the windows up to each, under the priors that have been learned."""
    strata, lineup = found.strata, found.lineup
    days, weights, intervals = [int(strata.days[-1])], [found.weight.tolist()], [found.interval.tolist()]
    epoch = _short_epochs(strata)
    if not epoch[-1] or not (likelihood := likelihood_of(found.evidence, epoch)):
        return days, weights, intervals
    # Row e has each earlier epoch's weight as seen from e, which is 1 for e itself.
    kept = (sum_by(epoch, found.day_weights * strata.day_counts) / sum_by(epoch, strata.day_counts)).clip(1e-9)
    memory = np.tril(kept / kept[:-1, None]).clip(max=1)
    xx = likelihood.pooled_xx(memory)
    parts, ridges = likelihood.parts(), found.ridges
    if len(parts) != len(ridges):
        parts, ridges = [(likelihood.xr.sum(axis=1), 1.0, 1.0)], found.posterior.ridge[None]
    mean, covariance = np.zeros(xx.shape[:2]), np.zeros(xx.shape)
    for (xr, noise, size), ridge in zip(parts, ridges, strict=True):
        own = inverse(plus_diagonal(xx / noise, ridge / size**2))
        mean, covariance = mean + applied(own, memory @ xr / noise), covariance + own
    weight = likelihood.scale * (mean - (mean @ lineup.average)[:, lineup.slot])
    interval = interval_of(weight, likelihood.scale**2 * contrast_variance(covariance, lineup.average, lineup.slot))
    last_days = strata.days[starts_of(epoch)[1:] - 1].tolist()
    return last_days + days, rounded(weight) + weights, rounded(interval) + intervals


def _short_epochs(strata: Strata) -> Ints:
    """By day. Nothing in one depends on later days."""
    counts, most = sum_by(strata.pair_period, strata.day_counts), min(most_epochs(strata), _MOST_STEPS / strata.dim**3)
    epoch = number_runs(run_starts((counts.cumsum() - counts) // _NEW_OBSERVATIONS))
    epoch //= math.ceil(int(epoch[-1] + 1) / max(int(most), 1))
    return epoch[strata.pair_period]
