"""A pool as the page shows it."""

from collections import Counter
from collections.abc import Iterator
from datetime import date
from functools import cached_property
from typing import NamedTuple
from urllib.parse import urlsplit

from stream_app.snapshots import SCHEMA, History, Holdout, Lift, Line, Slot, Traffic, Weights
from stream_app.web.dashboard import Addresses, Query, plots
from stream_app.web.dashboard.row_order import Placed, RowOrder, key_of
from stream_app.web.overview import OpenWindows, Overview, read_record
from stream_app.web.snippet import calls_for, preview_query, slot_markup, snippet
from stream_app.web.warnings.impressions import is_share_off
from stream_app.wording import verdicts
from stream_app.wording.advice import advice_on
from stream_app.wording.formatting import counted, day_of, listed, span
from stream_app.wording.gains import LIFT_LABEL, lift_gain, page_gain
from stream_app.wording.line_tables import (
    chances_by_line,
    context_table,
    metric_columns,
    ranked,
    shortlist,
    tags_by_line,
)
from stream_app.wording.units import goal_unit, who_counts

LINES_A_SLOT = 12
_SLOTS_CHARTED = 12


class Row(NamedTuple):
    line: Line
    colour: int | None
    key: str
    chance: float | None
    plot: plots.Interval
    windows: OpenWindows


class SlotView(NamedTuple):
    name: str | None
    pick: int
    size: int
    rows: list[Row]
    placed: list[Placed]
    is_sorted: bool
    left_out: str
    shares: plots.Shares | None


class Card(NamedTuple):
    label: str
    value: str
    note: str
    tone: str = ""


class Step(NamedTuple):
    is_done: bool
    words: str
    hint: str = ""


class Mark(NamedTuple):
    """A change of the pool's settings."""

    version: int
    day: date
    words: str


def pool_names(overview: Overview) -> list[str]:
    """Declared ones, the busiest others, then the archived. Only magnitudes count, so the list holds still."""
    declared, surveyed = overview.rules.pools, overview.surveyed.pools
    others = sorted({*overview.board.pools(), *surveyed} - declared.keys())
    others.sort(key=lambda name: -len(str(surveyed[name].open)) if name in surveyed else 0)
    return sorted([*declared, *others], key=lambda name: overview.rules.pool(name).archived)


class ListedPool:
    """As little as a list of pools needs."""

    def __init__(self, overview: Overview, name: str) -> None:
        self.name, self.settings, self.windows = name, overview.rules.pool(name), overview.surveyed.of(name)
        self.weights = overview.weights(name) or _unpublished(name)
        # The settings are known here a moment before the pool's record shows them.
        self.weights.archived, self.weights.window_ms = self.settings.archived, int(self.settings.window)

    @cached_property
    def verdict(self) -> verdicts.Statement:
        return verdicts.verdict_on(self.weights)

    @property
    def result(self) -> str:
        """What a test that is over has proved."""
        gain = page_gain(self.weights) if verdicts.is_over(self.weights) else None
        return f"{gain.label}: {gain.size}." if gain and gain.tone == "good" else ""


class PoolView:
    def __init__(self, overview: Overview, pool: ListedPool, query: Query, addresses: Addresses) -> None:
        self._overview, self._query, self._addresses = overview, query, addresses
        self.name, self.settings, self.windows = pool.name, pool.settings, pool.windows
        self.weights = weights = pool.weights
        self.has_results = verdicts.has_results(weights)
        self.unit, self.tags = goal_unit(weights), tags_by_line(weights)
        self.statements = verdicts.statements(weights)
        self.chances = chances_by_line(weights)
        self.purpose = verdicts.purpose(weights)
        self.early_findings = verdicts.early_findings(weights)
        self.bait = [said for said in self.early_findings if said.tone == "bad"][:1]
        began = self.windows.first_due - self.settings.grace - self.settings.window
        self.advice = advice_on(weights, running_since=began if self.windows.open > weights.settling else 0)
        self.sites = [*filter(None, [addresses.site]), *overview.rules.events.sites]
        self.site = query.site or self.settings.preview_url or next(iter(self.sites), "")
        self._ranked = ranked(weights)
        self.slots = [slot for name in self._ranked if (slot := self._slot(name)).rows]
        self.row_order = "".join(RowOrder.write(slot.placed) for slot in self.slots)
        on_show = [row.line for slot in self.slots for row in slot.rows]
        self.metrics = metric_columns(weights, on_show)
        rest = (line for lines in self._ranked.values() for line in lines if not query.search)
        self.contexts = context_table(weights, list({line.id: line for line in (*on_show, *rest)}.values()))

    def cards(self) -> Iterator[Card]:
        """The first is the headline."""
        weights, unit, who = self.weights, self.unit, who_counts(self.weights)
        if gain := page_gain(weights):
            yield Card(*gain)
        if not verdicts.has_fault(weights):
            yield self._lift()
        yield Card(unit.heading, unit.level(weights.mean_reward), f"over all recent {who}s")
        note = f"who have had their window: {span(self.settings.window)} to act"
        if running := max(0, self.windows.open - weights.settling):
            note += f"\n{running:,} more still have time"
        yield Card(f"{who.capitalize()}s counted", f"{weights.observations + weights.settling:,}", note)

    def first_steps(self) -> list[Step]:
        """Only this pool's windows count: another pool's events prove nothing about its set-up."""
        funnel, who = self._overview.funnel(self.name), who_counts(self.weights)
        seen = Step(False, "Waiting for the first impression", "The snippet logs it when the copy is seen.")
        link = Step(False, "Waiting for the first link", "Outcomes that name only a user need one.")
        outcome = Step(False, "Waiting for the first outcome", "It counts if it comes from someone who saw the copy.")
        return [
            Step(True, f"{counted(funnel.windows, who)} saw the copy") if funnel.windows else seen,
            Step(True, f"{funnel.linked:,} signed up or logged in") if funnel.linked else link,
            Step(True, f"{funnel.counted:,} had an outcome") if funnel.counted else outcome,
        ]

    @property
    def snippet(self) -> str:
        return snippet(self._addresses.service, self.name, "YOUR_WRITE_KEY" * self._addresses.has_write_key)

    @property
    def slot_markup(self) -> str:
        return slot_markup(self.settings)

    @property
    def calls(self) -> str:
        return calls_for(self.settings, self._overview.rules.events)

    def preview(self, line: Line) -> str:
        """Until the page's address is known, the link leads to where it is asked for."""
        try:
            site = urlsplit(self.site)
        except ValueError:
            return "#preview"
        query = "&".join(filter(None, (site.query, preview_query(self.name, [line.id]))))
        return site._replace(query=query).geturl() if site.netloc else "#preview"

    @property
    def is_holdout_off(self) -> bool:
        """Among recent observations. The health panel judges the open windows, which a full history lacks."""
        holdout = self.weights.holdout
        held_out = round((holdout.observed or 0) * holdout.observed_of)
        if self._overview.has_holdout_changed(self.name) or not (held_out or self._overview.expects_holdout(self.name)):
            return False
        return is_share_off(held_out, holdout.observed_of, holdout.share)

    @cached_property
    def marks(self) -> list[Mark]:
        """Newest first."""
        return [
            Mark(change.version, day_of(change.time), change.note or "; ".join(change.changes))
            for change in self._overview.changes
            if change.via != "start" and change.touches(self.name)
        ]

    def activity_charts(self) -> list[tuple[SlotView, plots.Chart]]:
        if not (early := self.weights.early):
            return []
        slots = self.slots[:_SLOTS_CHARTED]
        return [(slot, chart) for slot in slots if (chart := plots.still_active(early, slot.placed))]

    def weight_charts(self) -> list[tuple[SlotView, plots.Chart]]:
        if not (found := self._overview.board.snapshot(self.name, "history")):
            return []
        history, slots = read_record(found, History, "history", SCHEMA), self.slots[:_SLOTS_CHARTED]
        return [(slot, chart) for slot in slots if (chart := plots.weights_over_time(history, slot.placed, self.unit))]

    @cached_property
    def _scale(self) -> plots.Scale:
        """One for the whole pool, so that its slots can be compared."""
        effects = (self._effect(line) for line in self.weights.lines if line.tried or not self.has_results)
        return plots.Scale(bound for weight, interval in effects for bound in interval or [weight])

    def _effect(self, line: Line) -> tuple[float, list[float] | None]:
        """Until there are results, it is what early signs suggest."""
        if line.early and not self.has_results:
            return line.early.weight, line.early.interval
        return line.weight, line.interval or None

    @cached_property
    def _open_by_line(self) -> dict[str, OpenWindows]:
        return self._overview.surveyed.lines(self.name)

    def _slot(self, name: str | None) -> SlotView:
        query, lines, sought = self._query, self._ranked[name], self._query.search.casefold()
        matching = [line for line in lines if sought in line.id.casefold() or sought in (line.text or "").casefold()]
        wanted = shortlist(matching, self.tags, None if query.every_line else LINES_A_SLOT)
        wanted += [line for line in matching if line.id == query.line and line not in wanted]
        placed = RowOrder(query.rows).place(wanted, [line for line in self.weights.lines if line.slot == name])
        rows = [
            Row(
                line,
                colour,
                key_of(line.id),
                self.chances.get(line.id),
                self._scale.interval(*self._effect(line)),
                self._open_by_line.get(line.id) or OpenWindows(),
            )
            for line, colour in placed
        ]
        on_show = {row.line.id for row in rows}
        return SlotView(
            name,
            next((slot.pick for slot in self.weights.slots if slot.name == name), 1),
            len(lines),
            rows,
            placed,
            [row.line.id for row in rows] == [line.id for line in lines if line.id in on_show],
            self._left_out([line for line in matching if line.id not in on_show]),
            plots.stacked_shares(self.weights, lines, placed),
        )

    def _left_out(self, lines: list[Line]) -> str:
        tags = Counter(tag for line in lines for tag in self.tags[line.id])
        among = f", including {listed([f'{count:,} {tag}' for tag, count in tags.items()])}" if tags else ""
        return counted(len(lines), "more line") + among if lines else ""

    def _lift(self) -> Card:
        if gain := lift_gain(self.weights):
            return Card(*gain)
        held_out = self.weights.lift.holdout_observations
        if not held_out and not self._overview.expects_holdout(self.name):
            return Card(LIFT_LABEL, "", "there is no holdout")
        return Card(LIFT_LABEL, "", f"too few were held out to say: {held_out:,}")


def _unpublished(pool: str) -> Weights:
    return Weights(
        kind="weights",
        schema=1,
        pool=pool,
        version=0,
        time="",
        model="adaptive",
        observations=0,
        effective_observations=0,
        rank=0,
        mean_reward=0,
        sd_reward=0,
        lines=[],
        slots=[Slot(None, 1)],
        context={},
        holdout=Holdout(0, None, None, 0),
        lift=Lift(baseline="uniform", status="too_early", observations=0, holdout_observations=0),
        excluded=[],
        too_old_to_exclude=[],
        history=Traffic([], [], [], []),
    )
