"""A pool's snapshots. docs/snapshots.md describes them."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from stream_app import limits
from stream_app.agent import Agent
from stream_app.agent.counts import Counts
from stream_app.agent.variates import Variates
from stream_app.model import plain
from stream_app.model.adaptive import Estimate
from stream_app.model.arrays import Floats
from stream_app.model.contests import Trial
from stream_app.model.effects import Effects
from stream_app.model.gains import Gains
from stream_app.model.history import history_of
from stream_app.model.losses import withhold_verdicts
from stream_app.model.measures import measure_of, measure_of_sign_up
from stream_app.model.moments import Moments
from stream_app.model.reading import Reading, measures_of, solve
from stream_app.model.scores import Scores
from stream_app.model.tally import UNCOMPARED
from stream_app.model.traffic import dates_of, no_history
from stream_app.model.verdicts import Guardrail, judge, lean_on_early_signs
from stream_app.settings.pool import json_bytes
from stream_app.snapshots import (
    SCHEMA,
    Effect,
    Envelope,
    History,
    Holdout,
    Lift,
    Line,
    Metric,
    Slot,
    Verdict,
    Weights,
)
from stream_app.times import DAY

Record = dict[str, Any]

# Both outcomes of every line in every declared context, and in `other`.
_AGENT_CELLS = 2 * (limits.LINES_TIMES_COMBINATIONS + limits.LINES_PER_POOL)
_HEAD_BYTES = 2_000
# No more than this would fit.
_HISTORY_NUMBERS = 200_000
# The stage that publishes a record fills these in.
_HEAD: dict[str, Any] = {"schema": SCHEMA, "pool": "", "version": 0, "time": ""}


def weights_record(reading: Reading) -> Record:
    solve([reading])
    record = _whatever_the_model(reading)
    if (moments := reading.moments()) is not None:
        _add_plain(record, reading, moments)
    elif reading.scores:
        _add_adaptive(record, reading, reading.scores)
    _add_metrics(record, reading)
    withhold_verdicts(record, reading.state.twins, reading.exclude)
    for _ in _without_details(record):
        if json_bytes(record) <= limits.OUTPUT_BYTES - _HEAD_BYTES:
            break
    return _body(record)


def history_record(reading: Reading) -> Record:
    """One that would be too large has fewer stretches, and in the end no metrics."""
    solve([reading])
    room = _HISTORY_NUMBERS // ((len(reading.entries) + 1) * (4 + len(reading.metrics)))
    while True:
        record = History(kind="history", **_HEAD, **history_of(reading, max(room, 1), with_metrics=room > 0))
        if (fits := (limits.OUTPUT_BYTES - _HEAD_BYTES) / json_bytes(record)) >= 1 or room < 1:
            return _body(record)
        room = int(len(record.dates) * fits * 0.9) or int(len(record.dates) > 1)


def agent_record(reading: Reading) -> Record:
    ids, evidence, variates = list(reading.entries), reading.goal.evidence, reading.settings.variates
    order = sorted(range(len(ids)), key=ids.__getitem__)
    sizes = [len(values) for values in variates.values()]
    contexts, context = evidence.contexts
    counts = evidence.line_pages_by_outcome(context, len(contexts))[:, order].astype(np.int64)
    if np.count_nonzero(counts) > _AGENT_CELLS:
        # Too many mixes of declared values and `other` for one record: the rarest become `other` throughout.
        commonest = np.argsort(-counts.sum(axis=(1, 2)), kind="stable")
        cells = np.count_nonzero(counts, axis=(1, 2))[commonest].cumsum()
        contexts = contexts.copy()
        contexts[commonest[cells > _AGENT_CELLS - 2 * len(ids)]] = np.prod(sizes) - 1
    context, line, outcome = counts.nonzero()
    positions = (line * math.prod(sizes) + contexts[context]) * 2 + outcome
    domains = {"line": sorted(ids) or ["other"], **variates, "outcome": ["none", "some"]}
    return Agent(Variates(domains), Counts.gather(positions, counts[context, line, outcome])).to_snapshot()


def _body(record: Envelope) -> Record:
    return {key: value for key, value in msgspec.to_builtins(record).items() if key not in Envelope.__struct_fields__}


def _whatever_the_model(reading: Reading) -> Weights:
    state, settings, traffic, evidence = reading.state, reading.settings, reading.traffic, reading.goal.evidence
    calendar = reading.goal.ledger.calendar
    listed, left_out = np.isin(calendar.days, reading.exclude), calendar.left_out(reading.exclude)
    return Weights(
        kind="weights",
        **_HEAD,
        model=settings.model,
        observations=state.observations,
        settling=state.settling_windows,
        effective_observations=0.0,
        rank=0,
        mean_reward=0.0,
        sd_reward=0.0,
        measure=measure_of(settings, settings),
        window_ms=int(settings.window),
        unit=settings.unit,
        audience=settings.audience,
        ship=list(settings.ship) if settings.ship else None,
        lines=_lines(reading),
        slots=[*map(Slot, reading.slot_names, reading.lineup.picks)],
        context={name: list(values) for name, values in settings.variates.items()},
        holdout=Holdout(
            settings.holdout,
            list(settings.control) if settings.control else None,
            traffic.holdout_share,
            traffic.recent,
        ),
        lift=reading.goal.lift(),
        excluded=dates_of(calendar.days[left_out]),
        too_old_to_exclude=dates_of(calendar.days[listed & ~left_out]),
        history=traffic.history,
        running=traffic.running,
        uncompared=int(evidence.pages[evidence.eligible == UNCOMPARED].sum()) if state.moments is None else 0,
    )


def _lines(reading: Reading) -> list[Line]:
    lineup, lines = reading.lineup, []
    columns = reading.traffic.share, ~lineup.live, lineup.pinned, reading.goal.tried
    for (name, entry), slot, share, retired, pinned, tried in zip(
        reading.entries.items(), reading.slot_of_lines, *(each.tolist() for each in columns), strict=True
    ):
        text = reading.settings.line(name).text
        lines.append(
            Line(
                id=name,
                slot=slot,
                weight=0.0,
                share=share,
                shown=entry.shown,
                text=text,
                retired=retired,
                pinned=pinned,
                text_digest=entry.text_digest if text is None else None,
                tried=tried,
            )
        )
    return lines


def _set(lines: list[Line], **columns: Floats) -> None:
    for key, values in columns.items():
        for line, value in zip(lines, values.tolist(), strict=True):
            setattr(line, key, value)


def _add_plain(record: Weights, reading: Reading, moments: Moments) -> None:
    record.rank, weights = plain.solve(moments, reading.indexes)
    record.effective_observations, record.mean_reward, record.sd_reward = moments.weight, moments.mean_r, moments.sd_r
    _set(record.lines, weight=weights, share=moments.rate[reading.indexes])
    record.verdicts = _no_verdicts(record, reading)
    for verdict in record.verdicts:
        verdict.reason = verdict.reason or "plain"


def _add_adaptive(record: Weights, reading: Reading, scores: Scores) -> None:
    evidence, lineup, lines = reading.goal.evidence, reading.lineup, record.lines
    fade = evidence.fade(reading.half_life_days)
    pages, sums, squares = evidence.totals(fade[evidence.day])
    record.effective_observations, record.mean_reward = pages, evidence.mean(fade)
    record.sd_reward = max(squares / pages - (sums / pages) ** 2, 0) ** 0.5 if pages else 0.0
    record.outliers, record.segments = evidence.outliers, scores.segments
    _set(lines, score=scores.score, spread=scores.spread)
    if found := reading.goal.estimate:
        _add_estimate(record, reading, found, scores.steered)
    else:
        even = lineup.live / (lineup.same_slot & lineup.live[:, None]).sum(axis=0).clip(1)[lineup.slot]
        _set(lines, p_best=even, interval=np.full(len(lines), None))
        record.verdicts = _no_verdicts(record, reading)
    if findings := scores.findings:
        record.early = findings.pool
        for line, early in zip(lines, findings.lines, strict=True):
            line.early = early
        lean_on_early_signs(record.verdicts, lineup, findings.lines)


def _add_estimate(record: Weights, reading: Reading, found: Estimate, steered: Effects | None) -> None:
    lineup, lines, record.rank = reading.lineup, record.lines, found.rank
    p_best, p_picked = found.chances(reading.goal.tried)
    _set(lines, weight=found.weight, interval=found.interval, p_best=p_best)
    _set(lines, p_picked=np.where(np.append(lineup.picks, 0)[lineup.slot] > 1, p_picked, np.array(None)))
    is_any_tried = reading.goal.tried.any()
    if is_any_tried:
        _add_verdicts(record, reading, found, steered)
    else:
        record.verdicts = _no_verdicts(record, reading)
        _set(lines, least_share=np.zeros(len(lines)))
    if is_any_tried or found.division:
        _add_gains(record, reading, found)


def _add_verdicts(record: Weights, reading: Reading, found: Estimate, steered: Effects | None) -> None:
    guardrails = {
        name: Guardrail(Trial(watched), metric.better == "higher")
        for name, metric in reading.settings.watch.items()
        if metric.better and (watched := reading.metrics[name].estimate)
    }
    record.verdicts, least_share = judge(found, reading.slot_names, guardrails, reading.settings.window / DAY, steered)
    _set(record.lines, least_share=least_share.round(4))


def _add_gains(record: Weights, reading: Reading, found: Estimate) -> None:
    lineup, lines = reading.lineup, record.lines
    gains = Gains(found, (0, 1) if reading.settings.reward == "any" else (-np.inf, np.inf))
    for line, mean, interval in zip(lines, *(each.tolist() for each in gains.of_lines()), strict=True):
        if line.tried:
            line.mean, line.mean_interval = mean, interval
    if leaders := {name for verdict in record.verdicts for name in verdict.lines}:
        record.best_page = gains.of_page(np.flatnonzero([name in leaders for name in lineup.ids]))
    if division := found.division:
        record.by_context = gains.by_context(division)


def _no_verdicts(record: Weights, reading: Reading) -> list[Verdict]:
    """Where nothing can be proved. The leaders are the tried lines that have the highest weights, if any has one."""
    verdicts = []
    for at, slot in enumerate(record.slots):
        lines = [record.lines[line] for line in reading.lineup.rivals(at).tolist()]
        tried = sorted((line for line in lines if line.tried), key=lambda line: -line.weight)
        leaders = [line.id for line in tried[: slot.pick]] if any(line.weight for line in tried) else []
        verdict = Verdict(slot=slot.name, status="too_early", lines=leaders)
        verdict.untried = [line.id for line in lines if not line.tried]
        verdict.reason = "no_rival" if 0 < len(lines) <= slot.pick else None
        verdicts.append(verdict)
    return verdicts


def _add_metrics(record: Weights, reading: Reading) -> None:
    settings = reading.settings
    nothing = Lift(
        baseline=record.lift.baseline, status="too_early", observations=0, holdout_observations=0, verdict=None
    )
    for name in measures_of(settings):
        watch = settings.watch.get(name)
        measure, better = (measure_of(settings, watch), watch.better) if watch else (measure_of_sign_up(settings), None)
        metric = record.watch[name] = Metric(
            measure=measure, better=better, since=None, windows=0, mean=0.0, lift=nothing
        )
        if not (measured := reading.metrics.get(name)) or not len((evidence := measured.evidence).days):
            continue
        metric.since, metric.windows = dates_of(evidence.days[:1])[0], int(evidence.pages.sum())
        metric.mean, metric.lift = evidence.mean(evidence.fade(reading.half_life_days)), measured.lift()
        if found := measured.estimate:
            for line, weight, interval in zip(
                record.lines, found.weight.tolist(), found.interval.tolist(), strict=True
            ):
                line.watch[name] = Effect(weight, interval)
        elif settings.model == "plain":
            moments = plain.rebuild(evidence.uncut(), settings.bleed)
            metric.mean, weights = moments.mean_r, plain.solve(moments, np.arange(evidence.dim))[1]
            for line, weight in zip(record.lines, weights.tolist(), strict=True):
                line.watch[name] = Effect(weight, None)


def _without_details(record: Weights) -> Iterator[None]:
    """Takes away one kind of detail at a time, the least missed first. Only a pool near its limits needs that."""
    yield
    record.history, record.running = no_history(len(record.lines)), None
    yield
    # The lines say themselves whether they are tried.
    for verdict in record.verdicts:
        verdict.untried = verdict.untried[: limits.LINES_PER_PAGE]
        verdict.challengers = verdict.challengers[: limits.LINES_PER_PAGE]
    leaders = {name for verdict in record.verdicts for name in verdict.lines}
    ranked = sorted(record.lines, key=lambda line: (line.id not in leaders, line.retired, -line.weight))
    for kept in (256, 64, 0):
        for line in ranked[kept:]:
            line.watch, line.early, line.mean, line.mean_interval, line.p_picked = {}, None, None, None, None
        yield
    record.by_context = None
    yield
    record.segments = None
    yield
