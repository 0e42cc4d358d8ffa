"""What became of one person's events, and why.

A copy of their rows goes through the join itself, one phase of one pool at a time, with the clock run on until every
window has closed. So the join says which impressions are trials, what those earn and which outcomes count. Only the
words for why the others do not are chosen here.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from msgspec import Struct, structs

from stream_app.audit.person import MOST_IDS, STAGE_OF_LEVEL, Held
from stream_app.settings.merging import patched
from stream_app.settings.pool import PoolSettings
from stream_app.settings.rules import Rules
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
from stream_app.times import DAY, LONGEST_DURATION, format_duration, format_time, parse_time
from stream_app.wording.formatting import listed

_Trial = dict[str, Any]
_STEPS: tuple[StepName, ...] = ("visitor", "user", "account")
_EXCLUDED = ", of a day that `exclude` leaves out of the results"
_LINKS = {
    True: "this visitor was first seen with that user",
    False: "this visitor was already another user's",
    None: "this user was first seen with that account",
}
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


class _Closed(Struct):
    day: int = 0
    """On which it closed, unless that is so long ago that it is forgotten."""
    trial: _Trial | None = None


def theirs_among(trials: Table, held: Held) -> list[dict[str, Any]]:
    """Of trials that were kept with their ids."""
    masks = [among(trials[name], np.array(sorted(ids), np.uint64)) for name, ids in zip(IDS, held.ids, strict=True)]
    mask = np.logical_or.reduce(masks)
    return list(observation_rows(trials.take(mask))) if mask.any() else []


def explain(held: Held, generation: Generation, as_of: int, kept: Sequence[_Trial] = ()) -> Explanation:
    """`kept` are the trials of the ids in `held` that have already closed."""
    rules, stories = generation.rules, list[Story]()
    # Colleagues are part of the story only in the pools that count accounts.
    for unit in ("person", "account")[: 1 + rules.counts_accounts]:
        own = held.own(rules.events.link_ttl, with_colleagues=unit == "account")
        stories += _stories(own, generation, as_of, kept, unit)
    stories.sort(key=lambda story: (story.pool, story.phase))
    alone = [_told(row, "outcome", False, "no impression of theirs is held") for row in _outcomes(own) if not stories]
    made_up = _made_up(own)
    ids = {
        f"{kind}s": [id for id in _texts(sorted(each)) if id not in made_up]
        for kind, each in zip(LEVELS, own.ids, strict=True)
    }
    notes = ["They asked to be erased."] * any(label.startswith("erased") for _, label in own.stores())
    if any(row["holdout"] and row["pool"] == rules.overall_name for row in _impressions(own, generation)):
        notes.append("They are in the overall holdout, whose impressions are trials of no pool.")
    notes += [f"Their links lead to over {MOST_IDS:,} ids, so this is only a part."] * (not held.is_whole)
    theirs = {id for each in ids.values() for id in each}
    links = [each for each in _links(held, rules) if each.who not in made_up and theirs & {each.who, each.what}]
    return Explanation(format_time(as_of), ids, links, stories, sorted(alone, key=lambda told: told.time), notes)


def _stories(held: Held, generation: Generation, as_of: int, kept: Sequence[_Trial], unit: str) -> Iterator[Story]:
    shown, outcomes, closed = _impressions(held, generation), _outcomes(held), _closed(held, generation, kept)
    for key in map(PoolKey.of, {row["pool"] for row in shown} | closed.keys()):
        if not key.derived and (phase := generation.phase_of(key)):
            # With the metrics that have a window of their own, which the join's settings leave out.
            settings = read_section(PoolSettings, generation.rules.table(key.name), key.pool)
            if settings.unit == unit:
                telling = _Telling(_Rerun(held, generation, key, as_of), closed[key.name], settings, as_of)
                events = [
                    *telling.impressions([row for row in shown if row["pool"] == key.name]),
                    *telling.outcomes(outcomes),
                ]
                yield Story(key.pool, phase.number, telling.windows(), sorted(events, key=lambda told: told.time))


def _made_up(held: Held) -> dict[str, str]:
    """An impression that named only its user is held under a visitor that was made up for them."""
    users = sorted(held.ids[USER])
    return dict(zip(_texts(own_visitors(np.array(users, np.uint64)).tolist()), _texts(users), strict=True))


def _impressions(held: Held, generation: Generation) -> list[dict[str, Any]]:
    impressions, made_up = held.rows(VISITOR, "impressions"), _made_up(held)
    shown = _rows(in_phases(impressions, generation), "visitor") if len(impressions) else []
    return [row | {"who": made_up.get(row["who"], row["who"])} for row in shown]


def _outcomes(held: Held) -> list[dict[str, Any]]:
    copies = (row for level in (ACCOUNT, USER, VISITOR) for row in _rows(held.rows(level, "outcomes"), "key"))
    return list({row["origin"]: row for row in copies}.values())


def _closed(held: Held, generation: Generation, kept: Sequence[_Trial]) -> dict[str, dict[int, _Closed]]:
    """By the name of their phase and by their start, the closed windows that are remembered, or kept as trials."""
    closed: dict[str, dict[int, _Closed]] = defaultdict(lambda: defaultdict(_Closed))
    for remembered in filter(len, (held.rows(level, "remembered") for level in (VISITOR, USER, ACCOUNT))):
        for row in _rows(by_phase(remembered, generation), "key"):
            closed[row["pool"]][row["time"]].day = row["closed_day"]
    ids = [set(_texts(list(each))) for each in held.ids]
    for trial in (trial for trial in kept if any(trial[name] in each for name, each in zip(IDS, ids, strict=True))):
        for phase in generation.timeline(trial["pool"]).phases:
            if phase.number == trial["phase"]:
                name = generation.name_of(PoolKey(trial["pool"], phase.salt))
                closed[name][parse_time(trial["time"])].trial = trial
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
    """One phase's story."""

    def __init__(self, rerun: _Rerun, closed: Mapping[int, _Closed], settings: PoolSettings, as_of: int) -> None:
        self._rerun, self._closed, self._settings, self._as_of = rerun, closed, settings, as_of
        self._open = [(parse_time(trial["time"]), trial) for trial in rerun.trials]
        self._starts = sorted({*closed, *dict(self._open)})

    def windows(self) -> list[Window]:
        found = []
        for start, trial in [*((start, each.trial) for start, each in self._closed.items()), *self._open]:
            end = start + self._settings.window
            window = Window(format_time(start), format_time(end), "closed", trial)
            if start not in self._closed and self._as_of < end + self._settings.grace:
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
                    is_excluded = trial["time"][:10] in map(str, settings.exclude)
                    return True, f"it is the trial{', in the holdout' * trial['holdout']}{_EXCLUDED * is_excluded}"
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
        if start in dict(self._open):
            return False, "its id was not linked to the trial's visitor at that time"
        # A window whose impression came late closes late too, and only the day of that is kept.
        arrival, closed_day = row["arrival"], self._closed[start].day
        if arrival <= start + settings.window + settings.grace or arrival // DAY < closed_day:
            return True, "it arrived in time for a window that has since closed"
        if arrival // DAY == closed_day:
            return False, "it arrived on the day that the window closed, and it is no longer known whether it counted"
        return False, f"it arrived at {format_time(arrival)}, after the window had closed"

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


def _links(held: Held, rules: Rules) -> Iterator[Told]:
    """Each pair once."""
    links = _rows(held.device_links(rules.events.link_ttl), "key") + _rows(held.rows(USER, "parents"), "key")
    earliest = {(row["key"], row["other"]): row for row in sorted(links, key=lambda row: -row["first"])}
    for row in sorted(earliest.values(), key=lambda row: row["first"]):
        why = _LINKS[holds := row.get("holds")]
        yield Told(format_time(row["first"]), "link", row["who"], _texts([row["other"]])[0], holds is not False, why)


def _texts(hashes: list[int]) -> list[str]:
    return [text for text in id_texts(np.array(hashes, np.uint64)) if text]
