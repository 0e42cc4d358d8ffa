"""A pool's two snapshots. docs/snapshots.md describes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stream_app import limits
from stream_app.agent import Agent
from stream_app.model import plain
from stream_app.model.adaptive import Estimate, estimate
from stream_app.model.arrays import Floats, Ints
from stream_app.model.evidence import Evidence
from stream_app.model.lift import measure_lift
from stream_app.model.reading import Reading
from stream_app.model.roster import Entry
from stream_app.model.traffic import format_day, measure_traffic, no_history
from stream_app.settings.pool import PoolSettings, json_bytes
from stream_app.times import DAY

Record = dict[str, Any]

# Both outcomes of every line in every declared context, and in `other`.
_AGENT_CELLS = 2 * (limits.LINES_TIMES_COMBINATIONS + limits.LINES_PER_POOL)
_HEAD_BYTES = 2_000


def weights_record(reading: Reading) -> Record:
    state, settings, exclude = reading.state, reading.settings, reading.exclude
    entries, indexes, evidence, moments = reading.entries, reading.indexes, reading.evidence, reading.moments()
    traffic = measure_traffic(evidence)
    lines = _lines(entries, settings)
    if moments is None:
        figures = _adaptive(reading.compared, lines, settings)
        _set(lines, "share", traffic.share)
    else:
        rank, weights = plain.solve(moments, indexes)
        figures = _figures(rank, moments.weight, moments.mean_r, moments.sd_r)
        _set(lines, "weight", weights)
        _set(lines, "share", moments.rate[indexes])
    calendar = reading.ledger.calendar
    left_out = calendar.left_out(exclude)
    too_old = calendar.days[np.isin(calendar.days, exclude) & ~left_out] if len(exclude) else exclude
    record = {
        "model": settings.model,
        "observations": state.observations,
        **({"settling": state.settling_windows} if state.settling_windows else {}),
        **figures,
        "lines": lines,
        "slots": _slots(lines, settings, traffic.share),
        "context": {name: list(values) for name, values in settings.variates.items()},
        "holdout": {
            "share": settings.holdout,
            "control": settings.control and list(settings.control),
            "observed": traffic.holdout_share,
            "observed_of": traffic.recent,
        },
        "lift": {"baseline": "control" if settings.control else "uniform"}
        | measure_lift(evidence, state.lift_since_day),
        "excluded": list(map(format_day, calendar.days[left_out].tolist())),
        "too_old_to_exclude": list(map(format_day, too_old.tolist())),
        "history": traffic.history,
    }
    # Only a pool at several limits at once has to do without these.
    for key, less in (("history", no_history(len(lines))), ("segments", None)):
        if json_bytes(record) <= limits.OUTPUT_BYTES - _HEAD_BYTES:
            break
        record[key] = less
    return record


def agent_record(reading: Reading) -> Record:
    state, settings, exclude = reading.state, reading.settings, reading.exclude
    entries = dict(sorted(state.roster.entries.items()))
    evidence = Evidence(reading.ledger, _indexes(entries), exclude)
    variates = settings.variates
    sizes = [len(values) for values in variates.values()]
    contexts, context = np.unique(evidence.context, return_inverse=True)
    counts = evidence.line_pages_by_outcome(context, len(contexts)).astype(np.int64)
    if np.count_nonzero(counts) > _AGENT_CELLS:
        # Too many mixes of declared values and `other` for one record: the rarest become `other` throughout.
        commonest = np.argsort(-counts.sum(axis=(1, 2)), kind="stable")
        cells = np.count_nonzero(counts, axis=(1, 2))[commonest].cumsum()
        contexts[commonest[cells > _AGENT_CELLS - 2 * len(entries)]] = np.prod(sizes) - 1
    context, line, outcome = counts.nonzero()
    cells = np.column_stack([line, *(np.unravel_index(contexts[context], sizes) if sizes else ()), outcome])
    domains = {"line": list(entries) or ["other"], **variates, "outcome": ["none", "some"]}
    return Agent.from_counts(domains, cells, counts[context, line, outcome]).to_snapshot()


def _indexes(entries: Mapping[str, Entry]) -> Ints:
    return np.array([entry.index for entry in entries.values()], np.intp)


def _lines(entries: Mapping[str, Entry], settings: PoolSettings) -> list[Record]:
    declared, lines = set(settings.declared_lines), []
    for name, entry in entries.items():
        line = settings.line(name)
        record = {
            "id": name,
            "slot": entry.slot if entry.slot in settings.slots else None,
            "weight": 0.0,
            "share": 0.0,
            "shown": entry.shown,
            "text": line.text,
            "retired": line.retired or bool(declared and name not in declared),
            "pinned": line.pinned,
        }
        if line.text is None and entry.text_digest:
            record["text_digest"] = entry.text_digest
        lines.append(record)
    return lines


def _set(lines: list[Record], key: str, values: Floats | None) -> None:
    for line, value in zip(lines, [None] * len(lines) if values is None else values.tolist(), strict=True):
        line[key] = value


def _figures(rank: int, weight: float, mean: float, sd: float) -> Record:
    return {"effective_observations": weight, "rank": rank, "mean_reward": mean, "sd_reward": sd}


def _adaptive(evidence: Evidence, lines: list[Record], settings: PoolSettings) -> Record:
    numbers = {name: number for number, name in enumerate(settings.slots)}
    slot = np.array([numbers.get(line["slot"], len(numbers)) for line in lines], np.intp)
    live = np.array([not line["retired"] for line in lines], bool)
    fade = evidence.fade(settings.half_life / DAY)
    found = estimate(evidence, fade, slot, live, [len(values) for values in settings.variates.values()])
    for key, values in (("weight", found.weight), ("interval", found.interval), ("p_best", found.p_best)):
        _set(lines, key, values)
    _set(lines, "score", found.scores.score)
    _set(lines, "spread", found.scores.spread)
    pages, sums, squares = evidence.totals(fade[evidence.day])
    mean, variance = (sums / pages, max(squares / pages - (sums / pages) ** 2, 0)) if pages else (0, 0)
    figures = _figures(found.rank, pages, evidence.centre + mean, variance**0.5)
    return figures | {"outliers": evidence.outliers, "segments": _segments(found, settings)}


def _segments(found: Estimate, settings: PoolSettings) -> Record | None:
    if found.segments is None or found.segment_scores is None:
        return None
    variates = [list(settings.variates.items())[at] for at in found.segments.variates]
    # Four figures are plenty for a sampler, and there may be thousands of these.
    score, spread = (_rounded(each) for each in found.segment_scores)
    return {
        "chance": found.segments.chance,
        "variates": [name for name, _ in variates],
        "lines": found.segments.lines.tolist(),
        "groups": [
            {"values": [values[at] for (_, values), at in zip(variates, row, strict=True)], "score": a, "spread": b}
            for row, a, b in zip(found.segments.values.tolist(), score, spread, strict=True)
        ],
    }


def _rounded(values: Floats) -> list[list[float]]:
    digits = 4 - int(np.floor(np.log10(abs(values).max() or 1)))
    rounded: list[list[float]] = values.round(min(digits, 300)).tolist()
    return rounded


def _slots(lines: list[Record], settings: PoolSettings, share: Floats) -> list[Record]:
    if settings.slots:
        return [{"name": name, "pick": slot.pick} for name, slot in settings.slots.items()]
    usual = round(float(share.sum()) + 1e-9) or len(settings.control or ())
    return [{"name": None, "pick": settings.pick or max(usual, sum(line["pinned"] for line in lines), 1)}]
