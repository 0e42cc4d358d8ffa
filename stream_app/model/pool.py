"""Everything that one pool has learned."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from itertools import zip_longest
from typing import Any, Self

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, count
from stream_app.model import books, plain, records, saved
from stream_app.model.calendar import Calendar, strays
from stream_app.model.early import sums as early
from stream_app.model.eligibility import digest_of, room_for_sets
from stream_app.model.evidence import Evidence, Source
from stream_app.model.ledger import Addition, Ledger, add_to_ledgers, context_code, merged
from stream_app.model.observations import Observations
from stream_app.model.reading import Holding, Reading, measures_of, pairs_fit, read, solve
from stream_app.model.rows import Rows, RowStack
from stream_app.model.stacks import stacks_of
from stream_app.settings.pool import PoolSettings
from stream_app.times import DAY

UNDECLARED_LINE = "a line that the pool does not declare"
POOL_FULL = "a new line in a pool that is full"

# Observations wait until they are asked about, or until this many pages or batches make a fold worth its fixed cost.
_WAITING_PAGES, _WAITING_BATCHES = 100_000, 64
# Every pool gets its open windows in every round, so few of those may wait.
_WAITING_OPEN_PAGES = 1_000
# What the pools that are solved together may have in all. With more, their arrays outgrow the processor's cache.
_BATCH_POOLS, _BATCH_PAIRS, _BATCH_PAIRS_BY_CONTEXT = 160, 32_000, 100_000
_BATCH_WINDOWS, _BATCH_WAITING = 1_000_000, 20_000
_FEW_CODES = 200
_FORMER_CONTROLS = 16
_REFUSED = -2
_FIRST_DAY = date(1970, 1, 1)


class PoolModel:
    """What it refuses and reports follows from the calls that change it, whenever it is read or saved.

    Closed windows are learned for good. Open ones are learned anew in each round, so nothing is ever retracted.
    """

    def __init__(self, settings: PoolSettings, state: saved.State | None = None) -> None:
        self._state = state or saved.State(control=_control(settings))
        self._closed: list[Rows] = []
        self._settling: list[Rows] = []
        self._open: list[Rows] = []
        self._revision = 0
        self.configure(settings)

    @property
    def observations(self) -> int:
        """Closed windows."""
        return self._state.observations

    @property
    def open_windows(self) -> int:
        """This round's, settling ones included."""
        return self._state.open_windows

    def configure(self, settings: PoolSettings) -> None:
        """Applies from now on, and keeps what was learned. The `measure` must be the same as before."""
        self._fold()
        state = self._state
        self._revision += 1
        self._settings, self._discovers = settings, not settings.declared_lines
        self._capacity, self._variates = settings.line_capacity, settings.variates
        self._measures = list(measures_of(settings).values())
        self._exclude = np.array(sorted({(day - _FIRST_DAY).days for day in settings.exclude}), np.int64)
        state.roster.trim(settings)
        self._fold()
        state.roster.declare(settings)
        self._grow_moments()
        for ledger in (*state.closed, *state.settling):
            ledger.regroup(Calendar.union([ledger.calendar], self._exclude))
        self._learns_early = settings.learn_early and settings.model != "plain"
        state.early.configure(self._variates, self._exclude)
        self._set_model()
        self._set_control()
        self._set_watch()

    def learn(self, batch: Observations) -> dict[str, int]:
        """Takes closed windows. Returns how many pages were refused, by reason."""
        if not len(batch.time):
            return {}
        self._revision += 1
        roster, names = self._state.roster, batch.line_ids
        shown = _count(batch.lines)
        roster.note_days(_days(batch.time))
        if self._discovers and not roster.entries.keys() >= {names[code] for code in shown}:
            self._discover({names[code]: times for code, times in shown.items()})
        rows, accepted = self._coded(batch, shown, closed=True)
        if accepted is not None:
            shown = _count(batch.lines[accepted])
        for code, times in shown.items():
            entry = roster.entries[names[code]]
            entry.shown += times
            entry.seen = roster.days
        self._state.observations += len(rows.time)
        self._state.twins.add(batch, self._settings.slot_of, closed=True)
        self._wait(self._closed, rows)
        if accepted is None:
            return {}
        return {POOL_FULL if self._discovers else UNDECLARED_LINE: len(batch.time) - len(rows.time)}

    def clear_open(self, now_ms: int) -> None:
        """Starts a round: forgets the open windows of the last."""
        state = self._state
        self._revision += 1
        state.now_ms, state.open_windows, state.open_lines, state.settling_windows = now_ms, 0, 0, 0
        state.settling, self._settling, self._open = [], [], []
        state.early.clear_open()
        state.twins.open = {}
        state.eligible_sets.drop_unused()
        if state.roster.provisional:
            state.roster.drop_provisional(self._settings.slot_of)

    def learn_open(self, batch: Observations) -> None:
        """Takes some of this round's open windows. They displace no line, and pages with unknown lines are skipped."""
        if not len(batch.time):
            return
        self._revision += 1
        state, roster = self._state, self._state.roster
        shown = _count(batch.lines)
        if self._discovers:
            newcomers = self._newcomers({batch.line_ids[code]: times for code, times in shown.items()})
            roster.add_provisional(newcomers[: max(0, min(self._capacity - len(roster.entries), roster.spare))])
        rows, _ = self._coded(batch, shown, closed=False)
        settling = rows.take(rows.time <= state.now_ms - self._settings.window)
        state.open_windows += len(rows.time)
        state.open_lines += int(np.count_nonzero(rows.pages >= 0))
        state.twins.add(batch, self._settings.slot_of, closed=False)
        state.settling_windows += len(settling.time)
        self._wait(self._settling, settling)
        if self._learns_early:
            self._wait(self._open, rows, _WAITING_OPEN_PAGES)

    def weights_record(self) -> dict[str, Any]:
        """Without the kind, schema, pool, version and time."""
        return records.weights_record(self._reading())

    def lines_seen(self) -> dict[str, Any]:
        """The fields of the weights record that say what visitors saw. They take no solve."""
        lines = [
            {"id": name, "shown": entry.shown, "text": self._settings.line(name).text, "text_digest": entry.text_digest}
            for name, entry in self._state.roster.in_order(self._settings).items()
        ]
        return {"observations": self.observations, "lines": lines}

    def agent_record(self) -> dict[str, Any]:
        return records.agent_record(self._reading())

    def history_record(self) -> dict[str, Any]:
        return records.history_record(self._reading())

    def save(self) -> bytes:
        self._fold()
        return saved.encode(self._state)

    @classmethod
    def restore(cls, settings: PoolSettings, data: bytes) -> Self:
        return cls(settings, saved.decode(data))

    def _reading(self) -> Reading:
        return _readings.get((self, self._revision)) or _read([self])[0]

    def _share_of_a_batch(self) -> float:
        pairs, waiting = self._state.roster.dim**2, sum([len(rows.time) for rows in (*self._closed, *self._open)])
        return max(
            1 / _BATCH_POOLS,
            pairs / _BATCH_PAIRS,
            pairs * math.prod(map(len, self._variates.values())) / _BATCH_PAIRS_BY_CONTEXT,
            (self.observations + self.open_windows) / _BATCH_WINDOWS,
            waiting / _BATCH_WAITING,
        )

    def _newcomers(self, shown: Mapping[str, int]) -> list[str]:
        """The most shown go first, so that junk in the same batch cannot keep a real line out."""
        return sorted(shown.keys() - self._state.roster.entries.keys(), key=lambda name: (-shown[name], name))

    def _discover(self, shown: Mapping[str, int]) -> None:
        roster, newcomers = self._state.roster, self._newcomers(shown)
        room = roster.make_room([shown[name] for name in newcomers], self._capacity, shown)
        if room > roster.spare:
            self._fold()
        for name in newcomers[:room]:
            roster.add(name)

    def _coded(self, batch: Observations, shown: Mapping[int, int], closed: bool) -> tuple[Rows, Flags | None]:
        """The pages whose lines the pool has, and which those are unless they are all."""
        entries, names = self._state.roster.entries, batch.line_ids
        # The names are shared by every pool, so only the entries that these pages use are filled in.
        indexes = np.empty(len(names) + 1, np.int16)
        own = [entry.index if (entry := entries.get(names[code])) else _REFUSED for code in shown]
        indexes[[-1, *shown]] = -1, *own
        # Copies, since a view would keep the other pools' rows alive.
        rows = Rows(
            batch.time.copy(),
            batch.reward.copy(),
            batch.holdout.copy(),
            self._contexts(batch),
            self._eligible(batch, closed),
            indexes.take(batch.lines),
            self._watched(batch),
            self._activity(batch),
        )
        if _REFUSED not in own:
            return rows, None
        accepted = (rows.pages != _REFUSED).all(axis=1)
        return rows.take(accepted), accepted

    def _contexts(self, batch: Observations) -> Ints:
        if not self._variates:
            return np.zeros(len(batch.time), np.int16)
        codes = np.empty(len(batch.contexts), np.int16)
        for at in _count(batch.context):
            codes[at] = context_code(self._variates, batch.contexts[at])
        return codes.take(batch.context)

    def _eligible(self, batch: Observations, closed: bool) -> Ints:
        if batch.eligible is None or not batch.eligible_sets or not (pages := _count(batch.eligible)):
            return np.zeros(len(batch.time), np.int16)
        state, sets = self._state, self._state.eligible_sets
        digests = {at: digest_of(batch.eligible_sets[at]) for at in pages}
        arriving = {digests[at]: times for at, times in pages.items()}
        room = room_for_sets(len(state.roster.entries) * (context_code(self._variates, {}) + 1))
        if closed and (dropped := sets.make_room(arriving, room, state.roster.days)):
            self._fold()
            for ledger in (*state.closed, *state.settling):
                ledger.forget_sets(dropped)
            state.early.forget_sets(dropped)
        sets.admit(arriving, room)
        if closed:
            sets.count(arriving, state.roster.days)
        codes = np.zeros(len(batch.eligible_sets) + 1, np.int16)
        codes[list(digests)] = [sets.code(each) for each in digests.values()]
        return codes.take(batch.eligible)

    def _watched(self, batch: Observations) -> Floats:
        values = np.empty((len(batch.time), len(self._measures)))
        values[:, 0] = np.nan if batch.signed_up is None else batch.signed_up
        if self._settings.watch:
            values[:, 1:] = np.nan if batch.watch is None else batch.watch
            for column, measure in zip(values.T[1:], self._measures[1:], strict=True):
                if since := self._state.watched_since[measure]:
                    column[batch.time < since] = np.nan
        return values

    def _activity(self, batch: Observations) -> Ints:
        if batch.activity is None or not self._learns_early:
            return np.full(len(batch.time), -1)
        return batch.activity.astype(np.int64)

    def _wait(self, waiting: list[Rows], rows: Rows, most: int = _WAITING_PAGES) -> None:
        if len(rows.time):
            waiting.append(rows)
            if len(waiting) >= _WAITING_BATCHES or sum([len(each.time) for each in waiting]) >= most:
                self._fold()

    def _fold(self) -> None:
        if self._closed or self._settling or self._open or self._state.roster.dropped:
            _fold([self])
        self._grow_moments()

    def _additions(self, ledgers: list[Ledger], rows: RowStack) -> Iterator[Addition]:
        roster = self._state.roster
        for ledger, part, columns in books.divide(rows, ledgers, self._variates, self._measures, self._exclude):
            if not pairs_fit(len(roster.entries), self._variates):
                ledger.pool_pairs()
            yield Addition(ledger, part, columns, roster.dim, self._exclude)

    def _early_windows(self, rows: RowStack) -> early.Windows:
        state = self._state
        return early.Windows(state.early, rows, state.roster.dim, self._settings.window, self._exclude, state.now_ms)

    def _add_moments(self, rows: Rows) -> None:
        if (state := self._state).moments is not None:
            state.left_out = self._left_out()
            kept = ~np.isin(rows.time // DAY, state.left_out) if state.left_out else slice(None)
            state.moments.push_pages(rows.pages[kept], rows.reward[kept])

    def _forget_dropped_lines(self) -> None:
        state, roster = self._state, self._state.roster
        if roster.dropped:
            state.early.forget(np.array(roster.dropped))
            for ledger in (*state.closed, *state.settling):
                ledger.forget(np.array(roster.dropped), roster.dim)
            if state.moments is not None:
                state.moments.forget(np.array(roster.dropped))
            roster.free, roster.dropped = roster.free + roster.dropped, []

    def _grow_moments(self) -> None:
        moments, dim = self._state.moments, self._state.roster.dim
        if moments is not None and moments.dim < dim:
            moments.grow(dim - moments.dim)

    def _closed_calendar(self) -> Calendar:
        return Calendar.union([ledger.calendar for ledger in self._state.closed], self._exclude)

    def _left_out(self) -> list[int]:
        if not len(self._exclude):
            return []
        calendar = self._closed_calendar()
        days: list[int] = calendar.days[calendar.left_out(self._exclude)].tolist()
        return days

    def _set_model(self) -> None:
        state, settings = self._state, self._settings
        if settings.model != "plain":
            state.moments = None
        elif state.moments is None or state.left_out != self._left_out():
            ledger = merged(state.closed, {}, self._exclude)
            evidence = Evidence(Source(ledger, np.arange(state.roster.dim), self._exclude))
            state.moments, state.left_out = plain.rebuild(evidence, settings.bleed), self._left_out()
        else:
            state.moments.bleed = settings.bleed

    def _set_control(self) -> None:
        """A new baseline starts the lift anew, after the windows that are open under the old one."""
        state, settings = self._state, self._settings
        if state.control == _control(settings):
            return
        if (now := self._now_if_used()) is not None:
            if state.lift_since_day < (today := now // DAY):
                ended = state.control, state.lift_since_day, today
                state.former_controls = [*state.former_controls, ended][-_FORMER_CONTROLS:]
            state.lift_since_day = today + 1
        state.control = _control(settings)

    def _set_watch(self) -> None:
        """Windows that are open when a metric is added may have lost its outcomes, which nothing asked for then."""
        since = self._state.watched_since
        self._state.watched_since = {
            measure: since[measure] if measure in since else self._now_if_used() or 0 for measure in self._measures[1:]
        }

    def _now_if_used(self) -> int | None:
        """A time by which the open windows had begun. None if the pool has had no windows."""
        state, settings = self._state, self._settings
        if state.now_ms or not state.observations:
            return state.now_ms if state.open_windows or state.observations else None
        # With no round yet, the present is known only from the windows that have closed.
        calendar = self._closed_calendar()
        latest = calendar.days[~strays(calendar.days, calendar.counts)][-1]
        return (int(latest) + 1) * DAY + settings.window + settings.grace


def _fold(models: Sequence[PoolModel]) -> None:
    """Adds the rows that wait to each pool's sums."""
    if closed := _taken({model: model._closed for model in models}):
        _enter(model._additions(model._state.closed, rows) for model, rows in closed.items())
        early.add_closed(model._early_windows(rows) for model, rows in closed.items())
    if settling := _taken({model: model._settling for model in models}):
        _enter(model._additions(model._state.settling, rows) for model, rows in settling.items())
    if opened := _taken({model: model._open for model in models}):
        early.add_open(model._early_windows(rows) for model, rows in opened.items())
    for model in models:
        model._grow_moments()
        if model in closed:
            model._add_moments(closed[model].rows)
        model._forget_dropped_lines()


def _taken(waiting: dict[PoolModel, list[Rows]]) -> dict[PoolModel, RowStack]:
    """Empties the lists."""
    taken = {model: RowStack(Rows.joined(batches)) for model, batches in waiting.items() if batches}
    for batches in waiting.values():
        batches.clear()
    return taken


def _enter(pools: Iterable[Iterator[Addition]]) -> None:
    # A pool's next addition is made only after its last is entered, since opening a ledger may merge others.
    for additions in zip_longest(*pools):
        for stack in stacks_of(filter(None, additions), Addition.shape):
            add_to_ledgers(stack)


# A pool's records are asked for together, and share their work. Only the latest batch is kept, since one can be large.
_readings: dict[tuple[PoolModel, int], Reading] = {}


def solved_together(models: Iterable[PoolModel]) -> Iterator[PoolModel]:
    """The same models, each ready to give its records. Small ones share their solve, which changes no result."""
    batch, size = list[PoolModel](), 0.0
    for model in models:
        own = model._share_of_a_batch()
        if batch and size + own > 1:
            solve(_read(batch))
            yield from batch
            batch, size = [], 0.0
        batch.append(model)
        size += own
    if batch:
        solve(_read(batch))
        yield from batch


def _read(models: list[PoolModel]) -> list[Reading]:
    _readings.clear()
    _fold(models)
    readings = read([Holding(model._state, model._settings, model._exclude) for model in models])
    _readings.update({(model, model._revision): reading for model, reading in zip(models, readings, strict=True)})
    return readings


def _control(settings: PoolSettings) -> list[str] | None:
    return None if settings.control is None else sorted(settings.control)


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
