"""A pool's results by day and line, and each line's weight as it came to be."""

import math
from typing import Any

import numpy as np

from stream_app.arrays import Floats, Ints, distinct, rounded, starts_of, sum_by
from stream_app.model.adaptive import Estimate
from stream_app.model.evidence import Evidence
from stream_app.model.lineup import contrast_variance
from stream_app.model.matrices import inverse, plus_diagonal
from stream_app.model.priors import Z_90
from stream_app.model.reading import Reading
from stream_app.model.timeline import points_of
from stream_app.model.traffic import dates_of
from stream_app.snapshots import LineHistory


def history_of(reading: Reading, room: int, with_metrics: bool) -> dict[str, Any]:
    """The fields of the history record, in at most `room` stretches."""
    evidence = reading.goal.whole.evidence
    names = [name for name, each in reading.metrics.items() if with_metrics and len(each.whole.days)]
    firsts = _stretches(evidence.days[distinct(evidence.day)], room)
    lasts = evidence.days[np.append(evidence.days.searchsorted(firsts)[1:], len(evidence.days))[: len(firsts)] - 1]
    windows, rewards = _sums(evidence, firsts)
    watch = {}
    for name in names:
        metric = reading.metrics[name].whole.evidence
        since = firsts.searchsorted(metric.days[0], "right") - 1
        watch[name] = [[None] * since + row[since:] for row in _sums(metric, firsts)[1].T.tolist()]
    weights, intervals = ([[None] * evidence.dim] * len(firsts) for _ in range(2))
    if found := reading.goal.estimate:
        days, past_weights, past_intervals = _past_weights(found)
        stretches, ends = (firsts.searchsorted(days, "right") - 1).tolist(), lasts.tolist()
        for day, at, weight, interval in zip(days, stretches, past_weights, past_intervals, strict=True):
            if at == len(firsts) - 1 or day == ends[at]:
                weights[at], intervals[at] = weight, interval
    by_line = (
        reading.slot_of_lines,
        windows.T.astype(np.int64).tolist(),
        rewards.T.tolist(),
        *(_transposed(each, evidence.dim) for each in (weights, intervals)),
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
        for at, (name, slot, shown, reward, weight, interval) in enumerate(zip(reading.entries, *by_line, strict=True))
    ]
    return {"dates": dates_of(firsts), "days": (lasts - firsts + 1).tolist(), "lines": lines}


def _transposed(rows: list[list[Any]], columns: int) -> list[list[Any]]:
    return list(map(list, zip(*rows, strict=True))) if rows else [[] for _ in range(columns)]


def _stretches(firsts: Ints, room: int) -> Ints:
    """The first days of at most `room` stretches. The latest half of them stay as they are."""
    if len(firsts) <= room:
        return firsts
    older = len(firsts) - room // 2
    return np.append(firsts[: older : math.ceil(older / (room - room // 2))], firsts[older:])


def _sums(evidence: Evidence, firsts: Ints) -> list[Floats]:
    """Windows and rewards, by stretch and line."""
    return evidence.line_pages_and_rewards(firsts.searchsorted(evidence.days[evidence.day], "right") - 1, len(firsts))


def _past_weights(found: Estimate) -> tuple[list[int], list[Any], list[Any]]:
    """Some days, and the weights and intervals from the windows up to each, under the priors that have been learned."""
    evidence, lineup = found.evidence, found.lineup
    days, weights, intervals = [int(evidence.days[-1])], [found.weight.tolist()], [found.interval.tolist()]
    point = points_of(evidence)
    if not point[-1] or not (likelihood := found.timeline):
        return days, weights, intervals
    # Row p has each earlier point's weight as seen from p, which is 1 for p itself.
    kept = (sum_by(point, found.day_weights * evidence.day_counts) / sum_by(point, evidence.day_counts)).clip(1e-9)
    memory = np.tril(kept / kept[:-1, None]).clip(max=1)
    xx = likelihood.pooled_xx(memory)
    parts, ridges = likelihood.parts(), found.ridges
    if len(parts) != len(ridges):
        parts, ridges = [(likelihood.xr.sum(axis=1), 1.0, 1.0)], found.posterior.ridge[None]
    mean, covariance = np.zeros(xx.shape[:2]), np.zeros(xx.shape)
    for (xr, noise, size), ridge in zip(parts, ridges, strict=True):
        own = inverse(plus_diagonal(xx / noise, ridge / size**2))
        mean, covariance = mean + (own @ (memory @ xr / noise)[:, :, None])[:, :, 0], covariance + own
    weight = likelihood.scale * (mean - (mean @ lineup.average)[:, lineup.slot])
    margin = likelihood.scale * Z_90 * np.sqrt(contrast_variance(covariance, lineup.average, lineup.slot))
    interval = np.stack([weight - margin, weight + margin], axis=-1)
    return (
        evidence.days[starts_of(point)[1:] - 1].tolist() + days,
        rounded(weight) + weights,
        rounded(interval) + intervals,
    )
