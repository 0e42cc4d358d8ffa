"""What became of one person's events, and why.

A copy of their rows goes through the join itself, one phase of one pool at a time, with the clock run on until every
window has closed. So the join says which impressions are trials, what those earn and which outcomes count. Only the
words for why the others do not are chosen here.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
from msgspec import Struct, structs

from stream_app.audit.person import MOST_IDS, STAGE_OF_LEVEL, Held
from stream_app.settings.merging import patched
from stream_app.settings.pool import PoolSettings
from stream_app.settings.section import read_section
from stream_app.stages.derived import in_phases
from stream_app.stages.fates import OutcomeFate
from stream_app.stages.generations import Generation, packed, unpacked
from stream_app.stages.ids import id_texts, own_visitors
from stream_app.stages.join.layouts import ACCOUNT, LEVELS, USER, VISITOR
from stream_app.stages.join.memory import by_phase
from stream_app.stages.join.stage import Identity, Join
from stream_app.stages.messages import Fates, Outlook, Step, StepName, Windows
from stream_app.stages.observations import IDS, observation_rows
from stream_app.stages.phases import PoolKey
from stream_app.stages.storage.runs import among
from stream_app.stages.storage.table import ABSENT, Table
from stream_app.times import LONGEST_DURATION, format_duration, format_time, parse_time
from stream_app.wording.formatting import listed

_Trial = dict[str, Any]
_STEPS: tuple[StepName, ...] = ("visitor", "user", "account")
_BARS = {
    "staff": "this user is in `ignore_users`",
    "not new": 'they already had a user or an account, and the pool has `audience = "new"`',
    "late": "it arrived after outcomes in its window may have been let go",
    "its outcomes had expired": "the source topics had already lost its outcomes at the first start",
    "erased": "they asked to be erased",
}


class Told(Struct, omit_defaults=True):
    """One event."""

    time: str
    type: str
    who: str
    """The hash of the visitor, user or account that it is held under."""
    what: str
    counts: bool
    why: str


class Window(Struct, omit_defaults=True):
    time: str
    until: str
    state: Literal["open", "settling", "closed"]
    trial: dict[str, Any] | None = None
    """As `export --trials` has it. None if only its time is still held."""


class Story(Struct):
    pool: str
    phase: int
    windows: list[Window]
    events: list[Told]


class Explanation(Struct):
    as_of: str
    ids: dict[str, list[str]]
    """By kind, the hashes that links lead to."""
    links: list[Told]
    pools: list[Story]
    left_out: list[Told]
    """Events that belong to no pool's story."""
    notes: list[str]


def theirs_among(trials: Table, held: Held) -> list[dict[str, Any]]:
    """Of trials that were kept with their ids."""
    masks = [among(trials[name], np.array(sorted(ids), np.uint64)) for name, ids in zip(IDS, held.ids, strict=True)]
    mask = np.logical_or.reduce(masks)
    return list(observation_rows(trials.take(mask))) if mask.any() else []


def explain(held: Held, generation: Generation, as_of: int, kept: Iterable[dict[str, Any]] = ()) -> Explanation:
    """`kept` are their trials that have already closed."""
    impressions = held.rows(VISITOR, "impressions")
    shown = _rows(in_phases(impressions, generation), "visitor") if len(impressions) else []
    # An impression that named only its user is held under a visitor that was made up for them.
    users = np.array(sorted(held.ids[USER]), np.uint64)
    made_up = dict(zip(id_texts(own_visitors(users)), id_texts(users), strict=True))
    shown = [row | {"who": made_up.get(row["who"], row["who"])} for row in shown]
    copies = (row for level in (ACCOUNT, USER, VISITOR) for row in _rows(held.rows(level, "outcomes"), "key"))
    outcomes = list({row["origin"]: row for row in copies}.values())
    closed, stories = _closed(held, generation, kept), []
    for key in map(PoolKey.of, {row["pool"] for row in shown} | closed.keys()):
        if not key.derived and (phase := generation.phase_of(key)):
            # With the metrics that have a window of their own, which the join's settings leave out.
            settings = read_section(PoolSettings, generation.rules.table(key.name), key.pool)
            telling = _Telling(_Rerun(held, generation, key, as_of), settings, as_of)
            windows = telling.windows(closed.get(key.name, {}))
            events = [
                *telling.impressions([row for row in shown if row["pool"] == key.name]),
                *telling.outcomes(outcomes),
            ]
            stories.append(Story(key.pool, phase.number, windows, sorted(events, key=lambda told: told.time)))
    stories.sort(key=lambda story: (story.pool, story.phase))
    alone = [_told(row, "outcome", False, "no impression of theirs is held") for row in outcomes if not stories]
    ids = {
        f"{kind}s": [id for id in _texts(sorted(each)) if id not in made_up]
        for kind, each in zip(LEVELS, held.ids, strict=True)
    }
    notes = ["They asked to be erased."] * any(label.startswith("erased") for _, label in held.stores())
    if any(row["holdout"] and row["pool"] == generation.rules.overall_name for row in shown):
        notes.append("They are in the overall holdout, whose impressions are trials of no pool.")
    notes += [f"Their links lead to over {MOST_IDS:,} ids, so this is only a part."] * (not held.is_whole)
    links = [link for link in _links(held) if link.who not in made_up]
    return Explanation(format_time(as_of), ids, links, stories, sorted(alone, key=lambda told: told.time), notes)


def _closed(held: Held, generation: Generation, kept: Iterable[_Trial]) -> dict[str, dict[int, _Trial | None]]:
    """By the name of their phase and by their start, the closed windows that are remembered, or kept as trials."""
    closed: dict[str, dict[int, _Trial | None]] = {}
    for remembered in filter(len, (held.rows(level, "remembered") for level in (VISITOR, USER, ACCOUNT))):
        for row in _rows(by_phase(remembered, generation), "key"):
            closed.setdefault(row["pool"], {})[row["time"]] = None
    for trial in kept:
        for phase in generation.timeline(trial["pool"]).phases:
            if phase.number == trial["phase"]:
                name = generation.name_of(PoolKey(trial["pool"], phase.salt))
                closed.setdefault(name, {})[parse_time(trial["time"])] = trial
    return closed


class _Rerun:
    def __init__(self, held: Held, generation: Generation, key: PoolKey, as_of: int) -> None:
        self.pool = key.pool
        self.trials: list[dict[str, Any]] = []
        self.fates: dict[int, int] = {}
        """Of outcomes, by their origin."""
        self.bars: set[str] = set()
        """The reasons for which impressions were excluded."""
        document = patched(unpacked(generation.document), {"events": {"keep_ids": True}})
        stages = {"join": Join(0, 1), "identity": Identity(0, 1)}
        for stage in stages.values():
            stage.configure(structs.replace(generation, document=packed(document)))
        for (name, label), rows in held.stores().items():
            stores = {store.label: store for store in stages[name].stores}
            # As if they had just come, so that every level passes on to the next all that it should.
            store = stores.get(f"{label}-arrived", stores[label])
            if label.endswith("impressions"):
                phased = in_phases(rows, generation)
                rows = rows.take(np.array([each == key.name for each in phased.names["pool"]])[phased["pool"]])
            for time in {"time", "first"} & rows.columns.keys():
                rows = rows.take(rows[time] <= as_of)
            store.add(rows)
        end = as_of + LONGEST_DURATION
        for serial, (step, name) in enumerate(zip(_STEPS, STAGE_OF_LEVEL, strict=True), 1):
            order = Step(step, end, end, end, is_final=True, has_new_erasures=True, incomplete_days={}, serial=serial)
            for destination, _, message in list(stages[name].run(order, Outlook())):
                if destination in stages:
                    for output in stages[destination].receive(message):
                        self._note(output.message)
                elif destination != "learn":
                    self._note(message)

    def _note(self, message: object) -> None:
        if isinstance(message, Windows):
            self.trials += observation_rows(message.rows)
        elif isinstance(message, Fates):
            self.bars |= {entry.split("|")[2] for entry in message.counts if entry.startswith("impression|excluded")}
            if news := message.outcomes:
                for origin, fate in zip(news["key"].tolist(), news["fate"].tolist(), strict=True):
                    self.fates[origin] = max(fate, self.fates.get(origin, fate))


class _Telling:
    """One phase's story. Ask for its `windows` first."""

    def __init__(self, rerun: _Rerun, settings: PoolSettings, as_of: int) -> None:
        self._rerun, self._settings, self._as_of = rerun, settings, as_of
        self._trials = {parse_time(trial["time"]): trial for trial in rerun.trials}
        self._starts: list[int] = []

    def windows(self, closed: Mapping[int, dict[str, Any] | None]) -> list[Window]:
        self._starts, found = sorted({*closed, *self._trials}), []
        for start, trial in [*closed.items(), *((parse_time(each["time"]), each) for each in self._rerun.trials)]:
            end = start + self._settings.window
            window = Window(format_time(start), format_time(end), "closed", trial)
            if start not in closed and self._as_of < end + self._settings.grace:
                window.state = "open" if self._as_of < end else "settling"
            found.append(window)
        return sorted(found, key=lambda window: window.time)

    def impressions(self, rows: list[dict[str, Any]]) -> Iterator[Told]:
        unexplained = [(trial, set(trial["lines"])) for trial in self._rerun.trials]
        for row in sorted(rows, key=lambda row: (row["time"], sorted(row["lines"]))):
            yield _told(row, "impression", *self._of_impression(row, unexplained))

    def outcomes(self, rows: list[dict[str, Any]]) -> Iterator[Told]:
        return (_told(row, "outcome", *self._of_outcome(row)) for row in rows)

    def _of_impression(self, row: dict[str, Any], unexplained: list[tuple[Any, set[str]]]) -> tuple[bool, str]:
        """`unexplained` has each trial with those of its lines that no impression has yet been found to give it."""
        time, settings = row["time"], self._settings
        if time > self._as_of:
            return False, "it is dated in the future"
        for trial, lines in unexplained:
            start, is_first = parse_time(trial["time"]), len(lines) == len(trial["lines"])
            if given := [line for line in row["lines"] if line in lines]:
                if is_first and start == time and (trial["visitor"] or trial["user"]) == row["who"]:
                    lines -= set(given)
                    return True, "it is the trial" + ", in the holdout" * trial["holdout"]
                if not is_first and start <= time < start + settings.window:
                    lines -= set(given)
                    return True, f"it adds {listed(given)} to the trial, in a slot that they had not yet seen"
        latest = self._latest_start(time)
        if latest is not None and time < latest + settings.window:
            return False, f"it repeats the trial of {format_time(latest)}, whose window was running"
        if latest is not None and time < latest + settings.window + settings.revisit:
            pause = format_duration(settings.revisit)
            return (
                False,
                f"they were tried at {format_time(latest)}, and `revisit` keeps them out for {pause} after that window",
            )
        if self._rerun.bars:
            return False, ", or ".join(_BARS.get(bar, bar) for bar in sorted(self._rerun.bars))
        return False, "it arrived after a later window of theirs had closed"

    def _of_outcome(self, row: dict[str, Any]) -> tuple[bool, str]:
        time, fate = row["time"], self._rerun.fates.get(row["origin"])
        settings, start = self._settings, self._latest_start(time)
        if time > self._as_of:
            return False, "it is dated in the future"
        if row["pool"] not in (None, self._rerun.pool):
            return False, f"it is for the pool {row['pool']} alone"
        if start is None:
            return False, "it came before their trial" if self._starts else "they have no trial"
        is_listed = row["name"] in settings.outcomes if settings.outcomes else not row["only_watched"]
        is_goal = is_listed and start + settings.after <= time < start + settings.window
        if fate == OutcomeFate.USED:
            return is_goal, "it counts" if is_goal else "it counts only for a watched metric"
        if fate == OutcomeFate.DUPLICATE:
            return False, "an outcome with the same id has already counted"
        if fate == OutcomeFate.CROWDED:
            return False, "they have too many outcomes"
        for name, metric in settings.watch.items():
            is_watched = row["name"] in metric.outcomes if metric.outcomes else not row["only_watched"]
            if is_watched and not is_goal and metric.window and time < start + metric.window:
                return False, f"it lies only in the window of the watched metric {name}"
        if time >= start + settings.window:
            return False, f"the window had ended at {format_time(start + settings.window)}"
        if not is_listed:
            return False, f"the goal counts only {listed(settings.outcomes or ['other outcomes'])}"
        if not is_goal:
            return False, f"it came within the first {format_duration(settings.after)}, which `after` leaves out"
        if start in self._trials:
            return False, "its id was not linked to the trial's visitor at that time"
        if row["arrival"] > start + settings.window + settings.grace:
            return False, f"it arrived at {format_time(row['arrival'])}, after the window had closed"
        return True, "it arrived in time for a window that has since closed"

    def _latest_start(self, time: int) -> int | None:
        return max((start for start in self._starts if start <= time), default=None)


def _rows(table: Table, key: str) -> list[dict[str, Any]]:
    if not len(table):
        return []
    columns: dict[str, Any] = {name: column.tolist() for name, column in table.columns.items()}
    columns["who"] = id_texts(table[key])
    for name, names in table.names.items():
        columns[name] = [
            [names[code] for code in cell if code != ABSENT] if isinstance(cell, list) else (*names, None)[cell]
            for cell in columns[name]
        ]
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _told(row: dict[str, Any], type: str, counts: bool, why: str) -> Told:
    what = " ".join(row["lines"]) if type == "impression" else f"{row['name'] or 'value'} {row['value']:g}"
    return Told(format_time(row["time"]), type, row["who"], what, counts, why)


def _links(held: Held) -> list[Told]:
    first: dict[tuple[str, str, int], int] = {}
    for level in (VISITOR, USER):
        for row in _rows(held.rows(level, "parents"), "key"):
            pair = row["who"], _texts([row["other"]])[0], level
            first[pair] = min(row["first"], first.get(pair, row["first"]))
    return [
        Told(
            format_time(time),
            "link",
            who,
            other,
            True,
            f"this {LEVELS[level]} was first seen with that {LEVELS[level + 1]}",
        )
        for (who, other, level), time in sorted(first.items(), key=lambda each: each[1])
    ]


def _texts(hashes: list[int]) -> list[str]:
    return [text for text in id_texts(np.array(hashes, np.uint64)) if text]
