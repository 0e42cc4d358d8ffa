"""A pool's snapshots. docs/snapshots.md describes them."""

import math
from collections.abc import Iterator
from datetime import date
from typing import Any

import msgspec
import numpy as np
import orjson

from stream_app import limits
from stream_app.agent.counts import Counts
from stream_app.agent.record import pack
from stream_app.arrays import Floats, ranked
from stream_app.model import plain
from stream_app.model.adaptive import Estimate
from stream_app.model.contests import Trial
from stream_app.model.contexts import sum_groups
from stream_app.model.effects import Effects
from stream_app.model.evidence import Source
from stream_app.model.gains import Gains
from stream_app.model.history import history_of
from stream_app.model.losses import withhold_verdicts
from stream_app.model.measures import measure_of, measure_of_sign_up
from stream_app.model.moments import Moments
from stream_app.model.reading import Reading, measures_of, solve
from stream_app.model.scores import Scores
from stream_app.model.traffic import dates_of, no_history
from stream_app.model.verdicts import Guardrail, judge, lean_on_early_signs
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
    withhold_verdicts(record, reading.state.twins, reading.holding.exclude)
    for _ in _without_details(record):
        if _room_for(body := _body(record)) >= 1:
            break
    return body


def history_record(reading: Reading) -> Record:
    """One that would be too large has fewer stretches, and in the end no metrics."""
    solve([reading])
    room = _HISTORY_NUMBERS // ((len(reading.entries) + 1) * (4 + len(reading.metrics)))
    while True:
        record = History(kind="history", **_HEAD, **history_of(reading, max(room, 1), with_metrics=room > 0))
        if (fits := _room_for(body := _body(record))) >= 1 or room < 1:
            return body
        room = int(len(record.dates) * fits * 0.9) or int(len(record.dates) > 1)


def agent_record(reading: Reading) -> Record:
    ids, (stack, at, *_), variates = list(reading.entries), reading.goal.whole, reading.settings.variates
    order, combinations = sorted(range(len(ids)), key=ids.__getitem__), math.prod(map(len, variates.values()))
    own = stack.context_owners.slices[at]
    contexts, counts = stack.contexts[0][own], stack.by_outcome[own].take(order, axis=1)
    if np.count_nonzero(counts) > _AGENT_CELLS:
        # Too many mixes of declared values and `other` for one record: the rarest become `other` throughout.
        commonest = np.argsort(-counts.sum(axis=(1, 2)), kind="stable")
        cells = np.count_nonzero(counts, axis=(1, 2))[commonest].cumsum()
        contexts = contexts.copy()
        contexts[commonest[cells > _AGENT_CELLS - 2 * len(ids)]] = combinations - 1
        contexts, context = ranked(contexts)
        counts = sum_groups(counts, context)
    line, context, outcome = counts.swapaxes(0, 1).nonzero()
    positions = (line * combinations + contexts[context]) * 2 + outcome
    domains = {"line": sorted(ids) or ["other"], **variates, "outcome": ["none", "some"]}
    return pack(domains, Counts(positions, counts[context, line, outcome].astype(np.int64)))


def _body(record: Envelope) -> Record:
    body: Record = msgspec.to_builtins(record)
    for key in Envelope.__struct_fields__:
        del body[key]
    return body


def _room_for(body: Record) -> float:
    """How many times it fits in a record."""
    return (limits.OUTPUT_BYTES - _HEAD_BYTES) / len(orjson.dumps(body))


def _whatever_the_model(reading: Reading) -> Weights:
    state, settings, traffic = reading.state, reading.settings, reading.traffic
    excluded, too_old = _exclusions(reading.holding.goal)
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
        lift=reading.lift(reading.goal),
        excluded=excluded,
        too_old_to_exclude=too_old,
        history=traffic.history(),
        running=traffic.running(),
        uncompared=reading.goal.whole.uncompared if state.moments is None else 0,
    )


def _exclusions(source: Source) -> tuple[list[date], list[date]]:
    """The listed days that are left out, and those that were listed too late."""
    if not len(source.exclude):
        return [], []
    days, left_out = source.ledger.calendar.days, source.ledger.calendar.left_out(source.exclude)
    return dates_of(days[left_out]), dates_of(days[np.isin(days, source.exclude) & ~left_out])


def _lines(reading: Reading) -> list[Line]:
    lineup, lines = reading.lineup, []
    columns = reading.traffic.share, ~lineup.live, lineup.pinned, reading.goal.compared.tried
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
    record.rank, weights = plain.solve(moments, reading.holding.indexes)
    record.effective_observations, record.mean_reward, record.sd_reward = moments.weight, moments.mean_r, moments.sd_r
    _set(record.lines, weight=weights, share=moments.rate[reading.holding.indexes])
    record.verdicts = _no_verdicts(record, reading)
    for verdict in record.verdicts:
        verdict.reason = verdict.reason or "plain"


def _add_adaptive(record: Weights, reading: Reading, scores: Scores) -> None:
    whole, lineup, lines = reading.goal.whole, reading.lineup, record.lines
    record.effective_observations, record.mean_reward, record.sd_reward = whole.effective, whole.mean, whole.sd
    record.outliers, record.segments = whole.outliers, scores.segments
    _set(lines, score=scores.score, spread=scores.spread)
    if found := reading.goal.estimate:
        _add_estimate(record, reading, found, scores.steered)
    else:
        even = lineup.live / (lineup.same_slot & lineup.live[:, None]).sum(axis=0).clip(1)[lineup.slot]
        _set(lines, p_best=even, interval=np.full(len(lines), None))
        record.verdicts = _no_verdicts(record, reading)
    if findings := scores.findings:
        record.early, by_line = findings.pool, findings.lines()
        for line, early in zip(lines, by_line, strict=True):
            line.early = early
        lean_on_early_signs(record.verdicts, lineup, by_line)


def _add_estimate(record: Weights, reading: Reading, found: Estimate, steered: Effects | None) -> None:
    lineup, lines, record.rank = reading.lineup, record.lines, found.rank
    p_best, p_picked = found.chances(reading.goal.compared.tried)
    _set(lines, weight=found.weight, interval=found.interval, p_best=p_best)
    _set(lines, p_picked=np.where(np.append(lineup.picks, 0)[lineup.slot] > 1, p_picked, np.array(None)))
    is_any_tried = reading.goal.compared.tried.any()
    if is_any_tried:
        _add_verdicts(record, reading, found, steered)
    else:
        record.verdicts = _no_verdicts(record, reading)
        _set(lines, least_share=np.zeros(len(lines)))
    if is_any_tried or found.division:
        _add_gains(record, reading, found)
    found.belief.forget_draws()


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
        if not (measured := reading.metrics.get(name)) or not len((whole := measured.whole).days):
            continue
        metric.since, metric.windows = dates_of(whole.days[:1])[0], whole.windows
        metric.mean, metric.lift = whole.mean, reading.lift(measured)
        if found := measured.estimate:
            for line, weight, interval in zip(
                record.lines, found.weight.tolist(), found.interval.tolist(), strict=True
            ):
                line.watch[name] = Effect(weight, interval)
        elif settings.model == "plain":
            moments = plain.rebuild(whole.evidence.uncut(), settings.bleed)
            metric.mean, weights = moments.mean_r, plain.solve(moments, np.arange(len(record.lines)))[1]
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
