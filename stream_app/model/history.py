"""A pool's results by day and line, and each line's weight as it came to be."""

import math
from typing import Any

import numpy as np

from stream_app.model.adaptive import Estimate
from stream_app.model.arrays import Floats, Ints, rounded, starts_of, sum_by
from stream_app.model.evidence import Evidence
from stream_app.model.lineup import contrast_variance
from stream_app.model.priors import Z_90
from stream_app.model.reading import Reading
from stream_app.model.traffic import dates_of
from stream_app.snapshots import LineHistory


def history_of(reading: Reading, room: int, with_metrics: bool) -> dict[str, Any]:
    """The fields of the history record, in at most `room` stretches."""
    evidence = reading.goal.evidence
    names = [name for name, each in reading.metrics.items() if with_metrics and len(each.evidence.days)]
    firsts = _stretches(evidence.days[np.unique(evidence.day)], room)
    lasts = evidence.days[np.append(evidence.days.searchsorted(firsts)[1:], len(evidence.days))[: len(firsts)] - 1]
    windows, rewards = _sums(evidence, firsts)
    watch = {}
    for name in names:
        metric = reading.metrics[name].evidence
        since = firsts.searchsorted(metric.days[0], "right") - 1
        watch[name] = [[None] * since + row[since:] for row in _sums(metric, firsts)[1].T.tolist()]
    weights, intervals = ([[None] * len(firsts) for _ in range(evidence.dim)] for _ in range(2))
    if found := reading.goal.estimate:
        for day, weight, interval in zip(*_past_weights(found), strict=True):
            if (at := firsts.searchsorted(day, "right") - 1) == len(firsts) - 1 or day == lasts[at]:
                for line in range(evidence.dim):
                    weights[line][at], intervals[line][at] = weight[line], interval[line]
    lines = [
        LineHistory(
            id=name,
            slot=reading.slot_name(at),
            windows=windows[:, at].astype(np.int64).tolist(),
            reward=rewards[:, at].tolist(),
            watch={metric: rows[at] for metric, rows in watch.items()},
            weight=weights[at],  # type: ignore[arg-type]
            interval=intervals[at],  # type: ignore[arg-type]
        )
        for at, name in enumerate(reading.lineup.ids)
    ]
    return {"dates": dates_of(firsts), "days": (lasts - firsts + 1).tolist(), "lines": lines}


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
    likelihood = found.timeline if evidence.day_counts.size > 1 else None
    if likelihood is None or not (point := likelihood.epoch)[-1]:
        return days, weights, intervals
    # Row p has each earlier point's weight as seen from p, which is 1 for p itself.
    kept = (sum_by(point, found.day_weights * evidence.day_counts) / sum_by(point, evidence.day_counts)).clip(1e-9)
    memory = np.tril(kept / kept[:-1, None]).clip(max=1)
    xx = np.tensordot(memory, likelihood.xx.sum(axis=1), 1)
    parts, ridges = likelihood.parts(), found.ridges
    if len(parts) != len(ridges):
        parts, ridges = [(likelihood.xr.sum(axis=1), 1.0, 1.0)], [found.posterior.ridge]
    mean, covariance = np.zeros(xx.shape[:2]), np.zeros(xx.shape)
    for (xr, noise, size), ridge in zip(parts, ridges, strict=True):
        own = np.linalg.inv(xx / noise + np.diag(ridge / size**2))
        mean, covariance = mean + (own @ (memory @ xr / noise)[:, :, None])[:, :, 0], covariance + own
    weight = likelihood.scale * (mean - (mean @ lineup.average)[:, lineup.slot])
    margin = likelihood.scale * Z_90 * np.sqrt(contrast_variance(covariance, lineup.average, lineup.slot))
    interval = np.stack([weight - margin, weight + margin], axis=-1)
    return (
        evidence.days[starts_of(point)[1:] - 1].tolist() + days,
        rounded(weight) + weights,
        rounded(interval) + intervals,
    )
