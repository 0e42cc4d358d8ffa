"""The weights record: what a pool has learned, and what it concludes."""

from collections.abc import Iterable, Iterator
from datetime import date

import numpy as np

from stream_app import limits
from stream_app.arrays import Floats
from stream_app.model.decisions.lift import measure_lift
from stream_app.model.decisions.losses import Logging
from stream_app.model.decisions.verdicts import Pool, judge
from stream_app.model.decisions.week import in_first_week
from stream_app.model.inference import plain
from stream_app.model.inference.estimate import Estimate
from stream_app.model.inference.latent import rank_for
from stream_app.model.publishing.early import describe_signs
from stream_app.model.publishing.gains import Gains
from stream_app.model.publishing.measures import measure_of, measure_of_sign_up
from stream_app.model.publishing.reading import Measured, Reading
from stream_app.model.publishing.records import HEAD, Record, body_of, room_for
from stream_app.model.publishing.traffic import ended_traffic, recently_held_out, running_traffic
from stream_app.model.sums.calendar import dates_of
from stream_app.model.sums.moments import Moments
from stream_app.model.sums.store import measures_of
from stream_app.model.sums.table import REWARD
from stream_app.policy.steering import policy_of
from stream_app.snapshots import WEIGHTS_SCHEMA, Effect, Holdout, Lift, Line, Metric, Slot, Traffic, Weights
from stream_app.times import DAY


def weights_record(reading: Reading) -> Record:
    record = _whatever_the_model(reading)
    if (moments := plain.with_settling(reading.store)) is not None:
        _add_plain(record, reading, moments)
    else:
        _add_adaptive(record, reading)
    _add_verdicts(record, reading)
    _add_metrics(record, reading, measures_of(reading.settings))
    for other in reading.in_other_windows:
        _add_metrics(record, other, other.settings.watch)
    record.policy = policy_of(record)
    for _ in _without_details(record):
        if room_for(body := body_of(record)) >= 1:
            break
    return body | {"schema": WEIGHTS_SCHEMA}


def _whatever_the_model(reading: Reading) -> Weights:
    state, settings, strata = reading.state, reading.settings, reading.strata
    excluded, too_old = _exclusions(reading)
    is_adaptive, control = settings.model != "plain", list(settings.control) if settings.control else None
    return Weights(
        kind="weights",
        **HEAD,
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
        aim=settings.aim,
        archived=settings.archived,
        ship=list(settings.ship) if settings.ship else None,
        lines=_lines(reading),
        slots=[*map(Slot, reading.slot_names, reading.lineup.picks)],
        context={name: list(values) for name, values in settings.variates.items()},
        holdout=Holdout(settings.holdout, control, *recently_held_out(strata)),
        lift=_lift(reading, reading.goal),
        excluded=excluded,
        too_old_to_exclude=too_old,
        history=ended_traffic(reading.goal.whole),
        running=running_traffic(reading.running) if reading.running else None,
        uncompared=int(strata.pages.sum() - reading.goal.compared.strata.pages.sum()) * is_adaptive,
    )


def _lift(reading: Reading, measured: Measured) -> Lift:
    days = measured.whole.strata.days
    counted = np.ones(len(days), bool)
    for first, end in reading.state.other_controls:
        counted &= (days < first) | (end <= days)
    return measure_lift(measured.whole, counted, "control" if reading.settings.control else "uniform")


def _exclusions(reading: Reading) -> tuple[list[date], list[date]]:
    """The listed days that are left out, and those that were listed too late."""
    if not len(exclude := reading.store.exclude):
        return [], []
    tables = (each for each in (*reading.state.closed, *reading.state.settling) if REWARD in each.metrics)
    listed = np.intersect1d(exclude, np.concatenate([exclude[:0], *(each.calendar.days for each in tables)]))
    still_count = np.isin(listed, reading.strata.days)
    return dates_of(listed[~still_count]), dates_of(listed[still_count])


def _lines(reading: Reading) -> list[Line]:
    lineup, lines = reading.lineup, []
    columns = reading.share, ~lineup.live, lineup.pinned, reading.goal.compared.strata.is_tried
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


def _add_adaptive(record: Weights, reading: Reading) -> None:
    whole, scores, lineup, lines = reading.goal.whole, reading.scores, reading.lineup, record.lines
    record.effective_observations, record.mean_reward, variance = whole.moments(reading.strata.fade[reading.strata.day])
    record.sd_reward, record.outliers, record.segments = variance**0.5, whole.outliers, scores.segments
    _set(lines, score=scores.score, spread=scores.spread, p_best=lineup.live * lineup.average.sum(axis=1))
    if found := reading.goal.estimate:
        record.rank = rank_for(float(found.memory @ found.likelihood.pages) + 1e-6, len(lines))
        _set(lines, weight=found.weight, interval=found.interval)
        # A line that is in several sets of rivals keeps its chances in the first.
        for slot, rivals in reversed(reading.rivals):
            if len(rivals):
                best, picked = found.chances(rivals, pick := lineup.picks[slot])
                _set([lines[at] for at in rivals.tolist()], p_best=best, **{"p_picked": picked} if pick > 1 else {})
    else:
        _set(lines, interval=np.full(len(lines), None))
    if reading.signs and scores.by_signs:
        running = int(reading.running.pages.sum()) if reading.running else 0
        record.early, by_line = describe_signs(reading.signs, scores.by_signs, lineup, record.window_ms, running)
        for line, early in zip(lines, by_line, strict=True):
            line.early = early


def _add_verdicts(record: Weights, reading: Reading) -> None:
    settings, is_plain = reading.settings, record.model == "plain"
    pool = Pool(
        lineup=reading.lineup,
        lines=record.lines,
        slot_names=reading.slot_names,
        rivals=reading.rivals,
        logging=Logging(reading.windows, reading.lineup, reading.state.changes_ms),
        whole=reading.scope_of(reading.goal),
        guardrails=reading.guardrails,
        steered=None if is_plain else reading.scores.steered,
        is_new=in_first_week(reading.windows, reading.state.now_ms),
        window_days=settings.window / DAY,
        is_plain=is_plain,
        to_decide=settings.aim == "decide",
    )
    record.verdicts, least_share = judge(pool)
    _set(record.lines, least_share=least_share.round(4))
    if (found := reading.goal.estimate) and (found.strata.is_tried.any() or found.division):
        _add_gains(record, reading, found)
    if any(each.reason in ("lost_impressions", "cached") for each in record.verdicts):
        record.best_page = None
    if any(each.reason in ("lost_impressions", "cached", "maybe_lost") for each in record.verdicts):
        record.lift.verdict = None


def _add_gains(record: Weights, reading: Reading, found: Estimate) -> None:
    lineup, lines = reading.lineup, record.lines
    gains = Gains(found, reading.eligible, (0, 1) if reading.settings.reward == "any" else (-np.inf, np.inf))
    for line, mean, interval in zip(lines, *(each.tolist() for each in gains.of_lines()), strict=True):
        if line.tried:
            line.mean, line.mean_interval = mean, interval
    leaders = {name for verdict in record.verdicts for name in verdict.lines if lines[lineup.ids.index(name)].tried}
    # Where some lines never compete, no one page is for all visitors.
    if leaders and not any(verdict.among for verdict in record.verdicts):
        record.best_page = gains.of_page(np.flatnonzero([name in leaders for name in lineup.ids]), reading.share)
    if division := found.division:
        record.by_context = gains.by_context(division)


def _add_metrics(record: Weights, reading: Reading, names: Iterable[str]) -> None:
    settings, lines = reading.settings, {line.id: line for line in record.lines}
    nothing = Lift(
        baseline=record.lift.baseline, status="too_early", observations=0, holdout_observations=0, verdict=None
    )
    for name in names:
        watch = settings.watch.get(name)
        measure, better = (measure_of(settings, watch), watch.better) if watch else (measure_of_sign_up(settings), None)
        metric = record.watch[name] = Metric(
            measure=measure, better=better, since=None, windows=0, mean=0.0, lift=nothing
        )
        metric.tolerance = watch.tolerance if watch and better else None
        if not (measured := reading.metrics.get(name)) or not len((strata := measured.whole.strata).days):
            continue
        metric.since, metric.windows = dates_of(strata.days[:1])[0], int(strata.pages.sum())
        metric.mean, metric.lift = measured.whole.moments(strata.fade[strata.day])[1], _lift(reading, measured)
        effects: Iterable[Effect] = ()
        if found := measured.estimate:
            effects = map(Effect, found.weight.tolist(), found.interval.tolist())
        elif settings.model == "plain":
            moments = plain.rebuild(measured.whole.uncut(), settings.bleed)
            metric.mean, weights = moments.mean_r, plain.solve(moments, np.arange(len(reading.entries)))[1]
            effects = (Effect(weight, None) for weight in weights.tolist())
        for line, effect in zip(reading.entries, effects, strict=False):
            if line in lines:
                lines[line].watch[name] = effect


def _without_details(record: Weights) -> Iterator[None]:
    """Takes away one kind of detail at a time, the least missed first. Only a pool near its limits needs that."""
    yield
    record.history, record.running = Traffic([], [], [], [[] for _ in record.lines]), None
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
    # The policy has what samplers need of these.
    record.segments = None
    for line in record.lines:
        line.score = line.spread = None
    yield
    if record.policy:
        record.policy.variates, record.policy.contexts = [], []
    yield
