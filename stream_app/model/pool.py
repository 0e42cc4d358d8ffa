"""Everything that one pool has learned."""

from collections import Counter
from collections.abc import Container, Mapping
from datetime import date
from itertools import product
from typing import Any, Self

import numpy as np

from stream_app.model import plain, records, saved
from stream_app.model.arrays import Ints
from stream_app.model.calendar import strays
from stream_app.model.evidence import Evidence
from stream_app.model.ledger import Rows
from stream_app.model.observations import Observations
from stream_app.model.roster import digest
from stream_app.settings.pool import OTHER, PoolSettings
from stream_app.times import DAY

UNDECLARED_LINE = "a line that the pool does not declare"
POOL_FULL = "a new line in a pool that is full"

# Observations wait until they are asked about, or until this many pages or batches make a fold worth its fixed cost.
_WAITING_PAGES, _WAITING_BATCHES = 100_000, 64
_FEW_CODES = 200
# Past this many lines squared times contexts, pairs of lines are counted for all contexts together.
_PAIRS_BY_CONTEXT = 600_000
_REFUSED = -2
_FIRST_DAY = date(1970, 1, 1)


class PoolModel:
    """What it refuses and reports follows from the calls to `learn` and `configure`, whenever it is read or saved."""

    def __init__(self, settings: PoolSettings, state: saved.State | None = None) -> None:
        self._state = state or saved.State(control=_control(settings))
        self._waiting: list[Rows] = []
        self._waiting_pages = 0
        self.configure(settings)

    @property
    def observations(self) -> int:
        return self._state.observations

    def configure(self, settings: PoolSettings) -> None:
        """Applies from now on, and keeps what was learned. The `measure` must be the same as before."""
        self._fold()
        state = self._state
        self._settings, self._discovers = settings, not settings.declared_lines
        self._capacity = settings.line_capacity
        self._exclude = np.array(sorted({(day - _FIRST_DAY).days for day in settings.exclude}), np.int64)
        self._set_variates(settings.variates)
        state.roster.trim(settings)
        self._fold()
        state.roster.declare(settings)
        self._fit_lines()
        if state.observations:
            state.ledger.regroup(self._exclude)
        self._set_model()
        self._set_control()

    def learn(self, batch: Observations) -> dict[str, int]:
        """Returns how many pages were refused, by reason."""
        if not len(batch.time):
            return {}
        roster, names = self._state.roster, batch.line_ids
        shown = _count(batch.lines)
        roster.note_days(_count(batch.time // DAY))
        if self._discovers and not all(names[code] in roster.entries for code in shown):
            self._discover({names[code]: count for code, count in shown.items()})
        # The names are shared by every pool, so only the entries that these pages use are filled in.
        indexes = np.empty(len(names) + 1, np.int16)
        indexes[-1], all_known = -1, True
        for code in shown:
            entry = roster.entries.get(names[code])
            indexes[code] = _REFUSED if entry is None else entry.index
            all_known &= entry is not None
        # Copies, since a view would keep the other pools' rows alive.
        rows = Rows(
            batch.time.copy(),
            batch.reward.copy(),
            batch.holdout.copy(),
            self._contexts(batch),
            indexes.take(batch.lines),
        )
        if not all_known:
            accepted = (rows.pages != _REFUSED).all(axis=1)
            rows, shown = Rows(*(column[accepted] for column in rows)), _count(batch.lines[accepted])
        for code, count in shown.items():
            entry = roster.entries[names[code]]
            entry.shown += count
            entry.seen = roster.days
        self._wait(rows)
        if all_known:
            return {}
        return {POOL_FULL if self._discovers else UNDECLARED_LINE: len(batch.time) - len(rows.time)}

    def weights_record(self) -> dict[str, Any]:
        """Without the kind, schema, pool, version and time."""
        self._fold()
        return records.weights_record(self._state, self._settings, self._exclude)

    def agent_record(self) -> dict[str, Any]:
        self._fold()
        return records.agent_record(self._state, self._settings, self._exclude)

    def save(self) -> bytes:
        self._fold()
        return saved.encode(self._state)

    @classmethod
    def restore(cls, settings: PoolSettings, data: bytes) -> Self:
        return cls(settings, saved.decode(data))

    def _discover(self, shown: Mapping[str, int]) -> None:
        """The most shown newcomers go first, so that junk in the same batch cannot keep a real line out."""
        roster = self._state.roster
        newcomers = sorted(shown.keys() - roster.entries.keys(), key=lambda name: (-shown[name], name))
        room = roster.make_room([shown[name] for name in newcomers], self._capacity, shown)
        if room > roster.spare:
            self._fold()
        for name in newcomers[:room]:
            roster.add(name)

    def _contexts(self, batch: Observations) -> Ints:
        if not self._places:
            return np.zeros(len(batch.time), np.int16)
        codes = np.empty(len(batch.contexts), np.int16)
        for at in _count(batch.context):
            codes[at] = self._code(batch.contexts[at])
        return codes.take(batch.context)

    def _code(self, context: Mapping[str, str]) -> int:
        code = 0
        for name, places in self._places:
            code = code * len(places) + places.get(context.get(name, OTHER), len(places) - 1)
        return code

    def _wait(self, rows: Rows) -> None:
        if count := len(rows.time):
            self._state.observations += count
            self._waiting.append(rows)
            self._waiting_pages += count
            if self._waiting_pages >= _WAITING_PAGES or len(self._waiting) >= _WAITING_BATCHES:
                self._fold()

    def _fold(self) -> None:
        state, roster = self._state, self._state.roster
        if self._waiting:
            rows, self._waiting, self._waiting_pages = _joined(self._waiting), [], 0
            self._fit_lines()
            state.ledger.add(rows, roster.dim, self._exclude)
            if state.moments is not None:
                state.left_out = self._left_out()
                kept = ~np.isin(rows.time // DAY, state.left_out) if state.left_out else slice(None)
                state.moments.push_pages(rows.pages[kept], rows.reward[kept])
        if roster.dropped:
            self._fit_lines()
            state.ledger.forget(np.array(roster.dropped), roster.dim)
            if state.moments is not None:
                state.moments.forget(np.array(roster.dropped))
            roster.free, roster.dropped = roster.free + roster.dropped, []

    def _fit_lines(self) -> None:
        state = self._state
        if state.ledger.pairs_by_context and len(state.roster.entries) ** 2 * self._combinations > _PAIRS_BY_CONTEXT:
            state.ledger.pool_pairs()
        if state.moments is not None and state.moments.dim < state.roster.dim:
            state.moments.grow(state.roster.dim - state.moments.dim)

    def _left_out(self) -> list[int]:
        calendar = self._state.ledger.calendar
        days: list[int] = calendar.days[calendar.left_out(self._exclude)].tolist()
        return days

    def _set_variates(self, variates: dict[str, tuple[str, ...]]) -> None:
        state = self._state
        self._places = [(name, {value: at for at, value in enumerate(values)}) for name, values in variates.items()]
        self._combinations = self._code({}) + 1
        if state.observations and list(state.variates.items()) != list(variates.items()):
            before = (dict(zip(state.variates, values, strict=True)) for values in product(*state.variates.values()))
            state.ledger.recode_contexts(np.array([self._code(context) for context in before]))
        state.variates = variates

    def _set_model(self) -> None:
        state, settings = self._state, self._settings
        if settings.model != "plain":
            state.moments = None
        elif state.moments is None or state.left_out != self._left_out():
            evidence = Evidence(state.ledger, np.arange(state.roster.dim), self._exclude, tame=False)
            state.moments, state.left_out = plain.rebuild(evidence, settings.bleed), self._left_out()
        else:
            state.moments.bleed = settings.bleed

    def _set_control(self) -> None:
        """A new baseline starts the lift anew, after the windows that are open under the old one."""
        state, calendar = self._state, self._state.ledger.calendar
        if state.control != _control(self._settings) and state.observations:
            latest = calendar.days[~strays(calendar.days, calendar.counts)][-1]
            state.lift_since_day = int(latest) + (self._settings.window + self._settings.grace) // DAY + 2
        state.control = _control(self._settings)


def text_conflicts(
    settings: PoolSettings, weights_record: Mapping[str, Any], in_open_windows: Container[str] = ()
) -> list[str]:
    """A sentence for each used line whose text has changed without leave to keep its evidence.

    A line is used once it has an observation, or if it is among those `in_open_windows`.
    """
    conflicts = []
    for line in weights_record["lines"]:
        now = settings.line(line["id"])
        before = line.get("text_digest") if line.get("text") is None else digest(line["text"])
        used = line["shown"] or line["id"] in in_open_windows
        if used and before and now.text is not None and digest(now.text) != before and not now.keep_evidence:
            conflicts.append(
                f"the line {line['id']!r} has new `text`, but visitors have seen the old; "
                "give the new text a new id, or set `keep_evidence = true` on the line"
            )
    return conflicts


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


def _joined(batches: list[Rows]) -> Rows:
    time, reward, holdout, context, pages = zip(*batches, strict=True)
    width = max(each.shape[1] for each in pages)
    padded = [
        each if each.shape[1] == width else np.hstack([each, np.full((len(each), width - each.shape[1]), -1, np.int16)])
        for each in pages
    ]
    return Rows(*(np.concatenate(column) for column in (time, reward, holdout, context, padded)))
