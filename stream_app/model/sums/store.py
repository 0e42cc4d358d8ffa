"""The one store of a pool: it takes observations, and keeps their sums in tables.

Each choice of variates and of metrics has a table of its own, and they are merged only to be read. So a change to
those settings destroys nothing, and going back to the old ones brings their evidence back.
"""

from collections import Counter
from collections.abc import Mapping
from datetime import date

import msgspec
import numpy as np

from stream_app import limits
from stream_app.arrays import Flags, Floats, Ints, any_in_row, count, distinct
from stream_app.model.observations import Observations
from stream_app.model.sums.calendar import Calendar
from stream_app.model.sums.eligibility import EligibleSets, digest_of, room_for_sets
from stream_app.model.sums.moments import Moments
from stream_app.model.sums.roster import Roster
from stream_app.model.sums.rows import Columns, Origins, Rows, with_rows
from stream_app.model.sums.steps import ENDED, active_steps, ages_of_windows
from stream_app.model.sums.table import REWARD, SIGNS, Draw, Table, merged
from stream_app.model.sums.variates import are_same, combinations, context_code
from stream_app.settings.pool import SIGN_UP, PoolSettings
from stream_app.snapshots import UNIFORM_SHARE
from stream_app.times import DAY

UNDECLARED_LINE = "a line that the pool does not declare"
POOL_FULL = "a new line in a pool that is full"

# With more lines, the pairs of running windows would cost more than they tell, and each line's signs are read alone.
MOST_PAIRED_LINES = 128
# Past this many lines squared times contexts, pairs of lines are counted for all contexts together.
_PAIRS_BY_CONTEXT = 600_000
# Rows wait until they are asked about, or until this many pages or batches make a fold worth its fixed cost.
_WAITING_PAGES, _WAITING_BATCHES = 70_000, 64
# Every pool gets its open windows in every round, so few of those may wait.
_WAITING_RUNNING_PAGES = 1_000
# Past this many, the two oldest become one, with the newer's variates and the metrics that both have.
_MOST_TABLES = 32
_FEW_CODES = 200
_CHANGES_KEPT = 64
_REFUSED = -2
_FIRST_DAY = date(1970, 1, 1)


class State(msgspec.Struct):
    observations: int = 0
    roster: Roster = msgspec.field(default_factory=Roster)
    eligible_sets: EligibleSets = msgspec.field(default_factory=EligibleSets)
    origins: dict[str, Origins] = {}
    """By metric. The signs have the reward as their value, and so its origins."""
    closed: list[Table] = []
    settling: list[Table] = []
    running: list[Table] = []
    """These have no metric but the signs."""
    now_ms: int = 0
    """When this round of open windows was taken."""
    first_ms: int | None = None
    last_ms: int = 0
    """The earliest and the latest impression so far."""
    changes_ms: list[int] = []
    """About when the lines that can be drawn have changed."""
    open_windows: int = 0
    open_lines: int = 0
    """On all of their pages together."""
    settling_windows: int = 0
    """Those of the open windows that have run their length."""
    moments: Moments | None = None
    """Of the closed windows, and only while the model is plain."""
    left_out: list[int] = []
    """The excluded days that `moments` lacks."""
    watched_since: dict[str, int] = {}
    """For each metric in the settings, by what it measures: the time of the first windows that count in it."""
    other_controls: list[tuple[int, int]] = []
    """Runs of days on which the holdout saw another page. Only an upgrade leaves any: a control has its own phase."""


def measures_of(settings: PoolSettings) -> dict[str, str]:
    """What each watched metric measures. Sums are kept by that, so a metric can be renamed, and not redefined."""
    return {SIGN_UP: SIGN_UP} | {name: metric.measure for name, metric in settings.watch.items()}


class Store:
    """Closed windows are learned for good. Open ones are learned anew in each round, so nothing is ever retracted.

    `state` is up to date only after `fold`.
    """

    def __init__(self, settings: PoolSettings, state: State | None = None) -> None:
        self.state = state or State()
        self._closed: list[Rows] = []
        self._settling: list[Rows] = []
        self._running: list[Rows] = []
        self.settings = settings
        self.configure(settings)

    @property
    def pairs_by_context(self) -> bool:
        return len(self.state.roster.entries) ** 2 * combinations(self.variates) <= _PAIRS_BY_CONTEXT

    def configure(self, settings: PoolSettings) -> None:
        self.fold()
        if _drawn(settings) != _drawn(self.settings) and (now := max(self.state.now_ms, self.state.last_ms)):
            self.state.changes_ms = [*self.state.changes_ms, now][-_CHANGES_KEPT:]
        self.settings, self.variates, self._declared = settings, settings.variates, len(settings.declared_lines)
        self._metrics = [REWARD, *measures_of(settings).values()]
        self._learns_early = settings.learn_early and settings.model != "plain"
        self.exclude = np.array(sorted({(day - _FIRST_DAY).days for day in settings.exclude}), np.int64)
        self.state.roster.trim(settings)
        self.fold()
        self.state.roster.declare(settings)
        for tables in self._all_tables():
            tables[:] = [each.on_calendar(Calendar.union([each.calendar], self.exclude)) for each in tables]
        self._set_watch()

    def learn(self, batch: Observations) -> dict[str, int]:
        """Takes closed windows. Returns how many pages were refused, by reason."""
        roster, names = self.state.roster, batch.line_ids
        shown = _count(batch.lines)
        roster.note_days(_days(batch.time))
        if not self._declared and not roster.entries.keys() >= {names[code] for code in shown}:
            self._discover({names[code]: times for code, times in shown.items()})
        rows, accepted = self._coded(batch, shown, closed=True)
        if accepted is not None:
            shown = _count(batch.lines[accepted])
        for code, times in shown.items():
            entry = roster.entries[names[code]]
            entry.shown += times
            entry.seen = roster.days
        self.state.observations += len(rows.time)
        self._wait(self._closed, rows)
        if accepted is None:
            return {}
        return {UNDECLARED_LINE if self._declared else POOL_FULL: len(batch.time) - len(rows.time)}

    def clear_open(self, now_ms: int) -> None:
        """Starts a round: forgets the open windows of the last."""
        state = self.state
        state.now_ms, state.open_windows, state.open_lines, state.settling_windows = now_ms, 0, 0, 0
        state.settling, state.running, self._settling, self._running = [], [], [], []
        state.eligible_sets.drop_unused()
        state.roster.open = {}
        if state.roster.provisional:
            state.roster.drop_provisional(self.settings.slot_of)

    def learn_open(self, batch: Observations) -> None:
        """Takes some of this round's open windows. They displace no line, and pages with unknown lines are skipped."""
        state, roster = self.state, self.state.roster
        shown = _count(batch.lines)
        if not self._declared:
            newcomers = self._newcomers({batch.line_ids[code]: times for code, times in shown.items()})
            room = min(self.settings.line_capacity - len(roster.entries), roster.spare)
            roster.add_provisional(newcomers[: max(0, room)])
            roster.note_open({batch.line_ids[code]: times for code, times in shown.items()})
        rows, _ = self._coded(batch, shown, closed=False)
        has_ended = rows.age == ENDED
        state.open_windows += len(rows.time)
        state.open_lines += int(np.count_nonzero(rows.pages >= 0))
        state.settling_windows += int(np.count_nonzero(has_ended))
        self._wait(self._settling, rows.take(has_ended))
        if self._learns_early or batch.propensities is not None:
            self._wait(self._running, rows.take(~has_ended), _WAITING_RUNNING_PAGES)

    def fold(self) -> None:
        """Adds the rows that wait to the tables."""
        state, roster = self.state, self.state.roster
        if (moments := state.moments) is not None:
            moments.grow(roster.dim - moments.dim)
        for waiting, tables in zip((self._closed, self._settling, self._running), self._all_tables(), strict=True):
            if waiting:
                self._add(tables, rows := Rows.joined(waiting), have_ended=waiting is not self._running)
                if waiting is self._closed and moments is not None:
                    state.left_out = self.left_out()
                    kept = ~np.isin(rows.time // DAY, state.left_out) if state.left_out else slice(None)
                    moments.push_pages(rows.pages[kept], rows.values[kept, 0])
                waiting.clear()
        if roster.dropped:
            for tables in self._all_tables():
                tables[:] = [each.without_lines(roster.dropped, roster.dim) for each in tables]
            if moments is not None:
                moments.forget(np.array(roster.dropped))
            roster.free, roster.dropped = roster.free + roster.dropped, []

    def table_of(self, metric: str, *tables: Table) -> Table:
        """All the windows of these tables that measured it, in the present variates."""
        own = [each for each in tables if metric in each.metrics] or [Table.empty(self.variates, [metric])]
        return merged(own, self.variates, self.exclude, self.pairs_by_context)

    def left_out(self) -> list[int]:
        """The excluded days of the closed windows."""
        if not len(self.exclude):
            return []
        calendar = self._closed_calendar()
        days: list[int] = calendar.days[calendar.left_out(self.exclude)].tolist()
        return days

    def _all_tables(self) -> tuple[list[Table], list[Table], list[Table]]:
        return self.state.closed, self.state.settling, self.state.running

    def _newcomers(self, shown: Mapping[str, int]) -> list[str]:
        """The most shown go first, so that junk in the same batch cannot keep a real line out."""
        return sorted(shown.keys() - self.state.roster.entries.keys(), key=lambda name: (-shown[name], name))

    def _discover(self, shown: Mapping[str, int]) -> None:
        roster, newcomers = self.state.roster, self._newcomers(shown)
        room = roster.make_room([shown[name] for name in newcomers], self.settings.line_capacity, shown)
        if room > roster.spare:
            self.fold()
        for name in newcomers[:room]:
            roster.add(name)

    def _coded(self, batch: Observations, shown: Mapping[int, int], closed: bool) -> tuple[Rows, Flags | None]:
        """The pages whose lines the pool has, and which those are unless they are all."""
        state, names, windows = self.state, batch.line_ids, len(batch.time)
        # The names are shared by every pool, so only the entries that these pages use are filled in.
        indexes = np.empty(len(names) + 1, np.int16)
        own = [entry.index if (entry := state.roster.entries.get(names[code])) else _REFUSED for code in shown]
        indexes[[-1, *shown]] = -1, *own
        first, last = int(batch.time.min()), int(batch.time.max())
        state.first_ms, state.last_ms = min(state.first_ms or first, first), max(state.last_ms, last)
        has_signs = self._learns_early and batch.activity is not None
        ages = np.full(windows, ENDED) if closed else ages_of_windows(state.now_ms - batch.time, self.settings.window)
        # Copies, since a view would keep the other pools' rows alive.
        rows = Rows(
            batch.time.copy(),
            batch.holdout.copy(),
            self._contexts(batch),
            self._eligible(batch, closed),
            ages.astype(np.int8),
            indexes.take(batch.lines),
            *self._draws(batch),
            self._values(batch),
            self._repetitive(batch),
            np.array(batch.activity, np.int64) if has_signs else np.full(windows, -1),
        )
        if _REFUSED not in own:
            return rows, None
        accepted = ~any_in_row(rows.pages == _REFUSED)
        return rows.take(accepted), accepted

    def _contexts(self, batch: Observations) -> Ints:
        if not self.variates:
            return np.zeros(len(batch.time), np.int16)
        codes = np.empty(len(batch.contexts), np.int16)
        for at in _count(batch.context):
            codes[at] = context_code(self.variates, batch.contexts[at])
        return codes.take(batch.context)

    def _eligible(self, batch: Observations, closed: bool) -> Ints:
        if batch.eligible is None or not batch.eligible_sets or not (pages := _count(batch.eligible)):
            return np.zeros(len(batch.time), np.int16)
        roster, sets = self.state.roster, self.state.eligible_sets
        digests = {at: digest_of(batch.eligible_sets[at]) for at in pages}
        arriving = {digests[at]: times for at, times in pages.items()}
        room = room_for_sets(len(roster.entries) * combinations(self.variates))
        if closed and (dropped := sets.make_room(arriving, room, roster.days)):
            self.fold()
            for tables in self._all_tables():
                tables[:] = [each.without_sets(dropped) for each in tables]
        sets.admit(arriving, room, {digest: batch.eligible_sets[at] for at, digest in digests.items()})
        if closed:
            sets.count(arriving, roster.days)
        codes = np.zeros(len(batch.eligible_sets) + 1, np.int16)
        codes[list(digests)] = [sets.code(each) for each in digests.values()]
        return codes.take(batch.eligible)

    def _draws(self, batch: Observations) -> tuple[Ints, Floats]:
        """`Rows.draws` and `Rows.propensities`."""
        draws = np.full(batch.lines.shape, Draw.UNLOGGED, np.int8)
        if (logged := batch.propensities) is None:
            return draws, np.ones(draws.shape, np.float32)
        # No policy gives a line less than its part of the uniform pages. Half of that allows for an older policy.
        least = UNIFORM_SHARE / 2 / (self._declared or limits.LINES_PER_POOL)
        is_possible, is_certain = logged >= least, logged >= 1
        # `APART` follows `RANDOM`, as `CONTROL` follows `CERTAIN`.
        is_apart = batch.holdout if batch.has_returned is None else batch.holdout | batch.has_returned
        draws += is_possible * np.int8(Draw.RANDOM)
        apart = is_apart.nonzero()[0]
        draws[apart] += is_possible[apart]
        draws += is_certain * np.int8(Draw.CERTAIN - Draw.RANDOM) + (logged < least) * np.int8(Draw.IMPOSSIBLE)
        return draws, np.where(is_possible & ~is_certain, logged, 1)

    def _repetitive(self, batch: Observations) -> Flags:
        flags = np.zeros((len(batch.time), len(self._metrics)), bool)
        if batch.repetitive is not None and batch.repetitive.any():
            # Sign-up comes between the reward and the watched metrics.
            columns = [0, *range(2, len(self._metrics))]
            flags[:, columns] = batch.repetitive[:, None] >> np.arange(len(columns)) & 1
        return flags

    def _values(self, batch: Observations) -> Floats:
        values = np.empty((len(batch.time), len(self._metrics)))
        values[:, 0], values[:, 1] = batch.reward, np.nan if batch.signed_up is None else batch.signed_up
        if self.settings.watch:
            values[:, 2:] = np.nan if batch.watch is None else batch.watch
            for column, measure in zip(values.T[2:], self._metrics[2:], strict=True):
                if since := self.state.watched_since[measure]:
                    column[batch.time < since] = np.nan
        return values

    def _wait(self, waiting: list[Rows], rows: Rows, most: int = _WAITING_PAGES) -> None:
        if len(rows.time):
            waiting.append(rows)
            if len(waiting) >= _WAITING_BATCHES or sum([len(each.time) for each in waiting]) >= most:
                self.fold()

    def _add(self, tables: list[Table], rows: Rows, have_ended: bool) -> None:
        """Each window goes to the table of the metrics that it measured."""
        names = [SIGNS, *self._metrics[: None if have_ended else 0]]
        unmeasured = (rows.activity < 0).astype(np.intp)
        if have_ended and (is_missing := np.isnan(rows.values)).any():
            unmeasured += is_missing @ (2 << np.arange(len(self._metrics)))
        count_pairs = have_ended or (self._learns_early and self.state.roster.dim <= MOST_PAIRED_LINES)
        for pattern in distinct(unmeasured).tolist() if unmeasured.any() else [0]:
            own = rows.take(unmeasured == pattern)
            metrics = {name: self._columns(name, own) for bit, name in enumerate(names) if not pattern >> bit & 1}
            at = self._place_of(tables, list(metrics))
            table = tables[at].in_variates(self.variates, self.pairs_by_context)
            tables[at] = with_rows(table, own, metrics, self.exclude, count_pairs)

    def _columns(self, metric: str, rows: Rows) -> Columns:
        """The signs' columns are: whether the visitor signed up, the active steps of each span, and the reward."""
        name = REWARD if metric == SIGNS else metric
        values, origins = rows.values[:, self._metrics.index(name)], self.state.origins.setdefault(name, {0: 0.0})
        repetitive = rows.repetitive[:, self._metrics.index(name)]
        if metric != SIGNS:
            some = values.nonzero()[0]
            return Columns.of(some, values[None, some], repetitive[some], origins)
        signed_up = rows.values[:, 1] > 0
        some = (signed_up | (rows.activity != 0) | (values != 0)).nonzero()[0]
        steps = active_steps(rows.activity[some], self.settings.window)
        return Columns.of(some, np.vstack([signed_up[some], steps, values[some]]), repetitive[some], origins)

    def _place_of(self, tables: list[Table], metrics: list[str]) -> int:
        for at, table in enumerate(tables):
            if table.metrics.keys() == set(metrics) and are_same(table.variates, self.variates):
                return at
        if len(rewarded := [at for at, table in enumerate(tables) if REWARD in table.metrics]) >= _MOST_TABLES:
            oldest, newer = rewarded[:2]
            tables[newer] = merged([tables[oldest], tables[newer]], tables[newer].variates, self.exclude)
            del tables[oldest]
        tables.append(Table.empty(self.variates, metrics))
        return len(tables) - 1

    def _closed_calendar(self) -> Calendar:
        tables = [each for each in self.state.closed if REWARD in each.metrics] or [Table.empty({}, [])]
        return Calendar.union([each.calendar for each in tables], self.exclude)

    def _set_watch(self) -> None:
        """Windows that are open when a metric is added may have lost its outcomes, which nothing asked for then."""
        since = self.state.watched_since
        self.state.watched_since = {
            measure: since[measure] if measure in since else self._now_if_used() or 0 for measure in self._metrics[2:]
        }

    def _now_if_used(self) -> int | None:
        """A time by which the open windows had begun. None if the pool has had no windows."""
        state, settings = self.state, self.settings
        if state.now_ms or not state.observations:
            return state.now_ms if state.open_windows or state.observations else None
        # With no round yet, the present is known only from the windows that have closed.
        calendar = self._closed_calendar()
        return (int(calendar.days[~calendar.strays()][-1]) + 1) * DAY + settings.window + settings.grace


def _drawn(settings: PoolSettings) -> object:
    flags = {name: (line.retired, line.pinned) for name, line in settings.lines.items()}
    return settings.slots, settings.pick, settings.ship, flags


def _count(codes: Ints) -> dict[int, int]:
    """How often each code occurs, padding apart."""
    if codes.size <= _FEW_CODES:
        counts: dict[int, int] = Counter(codes.ravel().tolist())
        counts.pop(-1, None)
        return counts
    dense = np.bincount(np.add(codes.ravel(), 1, dtype=np.intp))[1:]
    present = dense.nonzero()[0]
    return dict(zip(present.tolist(), dense[present].tolist(), strict=True))


def _days(time: Ints) -> list[int]:
    days = time // DAY
    if len(days) > _FEW_CODES:
        first = days.min()
        days = count(days - first, int(days.max() - first) + 1)[0] + first
    listed: list[int] = days.tolist()
    return listed
