"""A pool's lines in order, with their tags, by context and by metric: what the page and the terminal both lay out."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from stream_app.snapshots import Lift, Line, Weights
from stream_app.wording.formatting import day_name, listed
from stream_app.wording.gains import lift_figures
from stream_app.wording.units import Unit, goal_unit, metric_unit
from stream_app.wording.verdicts import WON, context_name, has_results

_SHADES = 5
_MOST_CONTEXTS, _LEADERS_BY_CONTEXT = 12, 8
_LIKELY = 0.5

Side = Literal["above", "below", "across"]


def ranked(weights: Weights) -> dict[str | None, list[Line]]:
    """Each slot's lines, best first. Until there are results they keep the settings' order, which is no ranking."""
    winners = {line for verdict in weights.verdicts if verdict.status == "best" for line in verdict.lines}
    slots: dict[str | None, list[Line]] = {slot.name: [] for slot in weights.slots}
    for line in sorted(weights.lines, key=lambda x: (x.retired, x.id not in winners, not x.tried, -x.weight * x.tried)):
        slots.setdefault(line.slot, []).append(line)
    return {name: lines for name, lines in slots.items() if lines}


def tags_by_line(weights: Weights) -> dict[str, list[str]]:
    tags: dict[str, list[str]] = defaultdict(list)
    for verdict in weights.verdicts:
        contexts = defaultdict(list)
        for group in verdict.groups:
            for name in group.lines:
                contexts[name].append(context_name(group.context))
        for name, where in contexts.items():
            tags[name].append(f"best for {listed(where, 2)}")
        for name in verdict.lines if verdict.status in WON else ():
            tags[name].append(verdict.status)
        for guard in verdict.guardrails:
            tags[guard.line] += [f"harms {guard.metric}"] * (guard.status == "harmed")
    new = {name for verdict in weights.verdicts for name in verdict.challengers}
    any_tried = any(line.tried for line in weights.lines)
    for line in weights.lines:
        states = {
            "shipped": line.id in (weights.ship or ()),
            "pinned": line.pinned,
            "control": line.id in (weights.holdout.control or ()),
            "new": line.id in new and line.tried,
            "not yet tried": any_tried and not line.tried and not line.retired,
            "retired": line.retired,
        }
        tags[line.id] += [tag for tag, applies in states.items() if applies]
    return tags


def shortlist(lines: Sequence[Line], tags: dict[str, list[str]], most: int | None) -> list[Line]:
    """The first few, and every line that won or that the settings put on a page."""
    needed = (*WON, "harms", "shipped", "pinned", "control")
    return [
        line
        for at, line in enumerate(lines)
        if most is None or at < most or any(tag.startswith(needed) for tag in tags[line.id])
    ]


def chances_by_line(weights: Weights) -> dict[str, float]:
    """That each belongs on the page. Where contexts differ there is none: the best on average is not what to ship."""
    split = {verdict.slot for verdict in weights.verdicts if verdict.status == "by_context"}
    return {
        line.id: chance
        for line in weights.lines
        if line.tried and not line.retired and line.slot not in split
        if (chance := line.p_best if line.p_picked is None else line.p_picked) is not None
    }


def side_of(interval: Sequence[float] | None) -> Side:
    low, high = interval or (0, 0)
    return "above" if low > 0 else "below" if high < 0 else "across"


class ContextCell(NamedTuple):
    mean: str
    effect: str
    """Against the slot's other lines in that context, with its interval."""
    shade: int
    """From 0 for the worst of its slot in that context."""
    is_best: bool


class ContextTable(NamedTuple):
    variates: str
    differs: bool
    """Whether the lines likely do differ by them."""
    columns: list[tuple[str, int]]
    """Each context's name and its windows."""
    slots: dict[str | None, list[tuple[Line, list[ContextCell]]]]
    contexts_left_out: int
    lines_left_out: int


def context_table(weights: Weights, order: Sequence[Line]) -> ContextTable | None:
    """With the first lines of each slot in this order, and any other that leads in a context."""
    if not (figures := weights.by_context):
        return None
    unit, places = goal_unit(weights), {weights.lines[place].id: at for at, place in enumerate(figures.lines)}
    proved = [group for verdict in weights.verdicts for group in verdict.groups]

    def winners(context: dict[str, str]) -> set[str]:
        return {line for group in proved if group.context.items() <= context.items() for line in group.lines}

    groups = [group for group in figures.groups if group.windows]
    kept = sorted(range(len(groups)), key=lambda at: (not winners(groups[at].context), -groups[at].windows))
    shown = [groups[at] for at in sorted(kept[:_MOST_CONTEXTS])]
    best = [winners(group.context) for group in shown]
    rivals: dict[str | None, list[Line]] = defaultdict(list)
    for line in order:
        if line.id in places and line.tried and not line.retired:
            rivals[line.slot].append(line)
    slots: dict[str | None, list[tuple[Line, list[ContextCell]]]] = {}
    for slot, lines in rivals.items():
        columns = [[group.weight[places[line.id]] for line in lines] for group in shown]
        leaders = {lines[column.index(max(column))].id for column in columns}.union(*best)
        reach = max((max(column) - min(column) for column in columns), default=0) or 1
        slots[slot] = [
            (
                line,
                [
                    ContextCell(
                        unit.level(group.mean[at]),
                        f"{unit.change(group.weight[at])} {unit.name} ({unit.changes(group.interval[at])})",
                        round((_SHADES - 1) * (group.weight[at] - min(column)) / reach),
                        line.id in winning,
                    )
                    for group, column, winning in zip(shown, columns, best, strict=True)
                ],
            )
            for place, (line, at) in enumerate((line, places[line.id]) for line in lines)
            if place < _LEADERS_BY_CONTEXT or line.id in leaders
        ]
    live = sum(line.tried and not line.retired for line in weights.lines)
    return ContextTable(
        listed(figures.variates),
        figures.chance >= _LIKELY or bool(proved),
        [(context_name(group.context), group.windows) for group in shown],
        slots,
        len(groups) - len(shown),
        live - sum(map(len, slots.values())),
    )


class MetricCell(NamedTuple):
    value: str = ""
    interval: str = ""
    tone: Literal["good", "bad", "plain", ""] = ""
    """None while it may be zero, and plain where neither way is known to be better."""


class MetricColumn(NamedTuple):
    name: str
    role: str
    description: str
    unit: Unit
    mean: str
    lift: MetricCell
    cells: dict[str, MetricCell]
    """By line."""


def metric_columns(weights: Weights, lines: Sequence[Line]) -> list[MetricColumn]:
    """The goal and each metric beside it. None if there is only the goal."""
    # A site that sends no links has no sign-ups to show.
    watched = {name: metric for name, metric in weights.watch.items() if name != "sign_up" or metric.mean}
    if not watched or not has_results(weights):
        return []
    lines = [line for line in lines if line.tried]
    unit, description = goal_unit(weights), weights.measure.description if weights.measure else ""
    cells = {line.id: _effect(line.weight, line.interval or None, unit, "higher") for line in lines}
    lift = _lift(weights.lift, unit, "higher")
    columns = [MetricColumn("goal", "", description, unit, unit.level(weights.mean_reward), lift, cells)]
    first_day = min(weights.history.dates, default=None)
    for name, metric in watched.items():
        unit, effects = metric_unit(weights, name), {x.id: x.watch[name] for x in lines if name in x.watch}
        roles = [f"guardrail, {metric.better} is better"] if metric.better else []
        if metric.since and first_day and metric.since > first_day:
            roles.append(f"since {day_name(metric.since)}")
        columns.append(
            MetricColumn(
                "sign-ups" if name == "sign_up" else name,
                "; ".join(roles),
                metric.measure.description,
                unit,
                unit.level(metric.mean) if metric.windows else "",
                _lift(metric.lift, unit, metric.better),
                {line: _effect(each.weight, each.interval, unit, metric.better) for line, each in effects.items()},
            )
        )
    return columns


def _effect(weight: float, interval: Sequence[float] | None, unit: Unit, better: str | None) -> MetricCell:
    return _cell(unit.change(weight), unit.changes(interval or ()), side_of(interval), better)


def _lift(lift: Lift, unit: Unit, better: str | None) -> MetricCell:
    side: Side = "above" if lift.verdict == "gain" else "below" if lift.verdict else "across"
    return _cell(*figures, side, better) if (figures := lift_figures(lift, unit)) else MetricCell()


def _cell(value: str, interval: str, side: Side, better: str | None) -> MetricCell:
    if side == "across" or not better:
        return MetricCell(value, interval, "" if side == "across" else "plain")
    return MetricCell(value, interval, "good" if (side == "above") == (better == "higher") else "bad")
