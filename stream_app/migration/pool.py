"""A pool's saved model, from formats 1 and 2.

They kept a table for the reward with its watched metrics, each with origins of its own, and format 2 a second store
for the signs. No sum says which windows are in both, so the signs become tables that have no other metric.
"""

from dataclasses import replace
from typing import Any

import cramjam
import msgspec
import numpy as np

from stream_app.arrays import Floats, Ints, distinct, ranked, ratio, sum_by
from stream_app.errors import StateError
from stream_app.model.sums import saving
from stream_app.model.sums.calendar import Calendar
from stream_app.model.sums.pages import upper_triangle
from stream_app.model.sums.rows import Origins, class_of
from stream_app.model.sums.steps import ENDED
from stream_app.model.sums.store import State
from stream_app.model.sums.table import REWARD, SIGNS, Sums, Table
from stream_app.model.sums.tally import AGE, CLASS, CONTEXT, ELIGIBLE, HOURS, LINE, PERIOD, ROW, Field, Tally
from stream_app.times import DAY

_OF_REWARDS = {CONTEXT: Field(21, 13), PERIOD: Field(34, 18), HOURS: Field(52, 3), ELIGIBLE: Field(55, 8)}
_OF_SIGNS = {ELIGIBLE: Field(21, 9), CONTEXT: Field(30, 13), HOURS: Field(43, 3), PERIOD: Field(46, 17)}
_LINE, _CLASS, _PAIR = Field(0, 10), Field(10, 11), Field(0, 21)
_SIGNS_CLASS, _SIGNS_PAIR, _SIGNS_AGE, _SIGNS_ENDED = Field(10, 7), Field(0, 17), Field(17, 4), 15
# The signs numbered their classes from this one.
_SIGNS_LEAST_CLASS = int(class_of(np.array([-(4.0**-24)]))[0])


def upgraded_pool(data: bytes) -> bytes:
    if data[:1] not in (b"\x01", b"\x02"):
        return data
    try:
        old = msgspec.msgpack.decode(cramjam.zstd.decompress(data[1:]))
    except (cramjam.DecompressionError, msgspec.DecodeError) as error:
        raise StateError(f"a pool's saved state is damaged: {error}") from None
    if "ledger" in old:
        old["closed"] = [old["ledger"] | {"variates": old["variates"]}] * bool(old["observations"])
    closed, settling = old.pop("closed"), old.pop("settling", [])
    state = msgspec.convert(old, State, dec_hook=saving.unpack)
    state.other_controls = _days_of_other_controls(old)
    state.closed, state.settling = ([_table(each, state.origins) for each in own] for own in (closed, settling))
    if early := old.get("early"):
        origins = state.origins.setdefault(REWARD, {0: 0.0})
        state.closed += _of_signs(early, "closed", origins, have_ended=True)
        state.settling += _of_signs(early, "open", origins, have_ended=True)
        state.running += _of_signs(early, "open", origins, have_ended=False)
    if days := [
        day for each in (*state.closed, *state.settling, *state.running) for day in each.calendar.days.tolist()
    ]:
        state.first_ms, state.last_ms = min(days) * DAY, max(days) * DAY
    return saving.encode(state)


def _days_of_other_controls(old: dict[str, Any]) -> list[tuple[int, int]]:
    """The lift began anew with each control, and took back the days of an earlier time with the same one."""
    own = [(first, end) for control, first, end in old.get("former_controls", ()) if control == old.get("control")]
    edges = [0, *(day for run in own for day in run), old.get("lift_since_day", 0)]
    return [(first, end) for first, end in zip(edges[::2], edges[1::2], strict=True) if first < end]


def _table(old: dict[str, Any], origins: dict[str, Origins]) -> Table:
    (keys, totals), (line_keys, lines), (pair_keys, pairs) = (_read(old[each]) for each in ("totals", "lines", "pairs"))
    strata, of_pairs = distinct(_strata(keys, _OF_REWARDS)), _strata(pair_keys, _OF_REWARDS)
    metrics = {REWARD: old} | old.get("watched", {})
    return Table(
        {name: tuple(values) for name, values in old["variates"].items()},
        _calendar(old["calendar"], PERIOD.of(_strata(keys[keys & 1 == 1], _OF_REWARDS))),
        _tally(strata, _strata(keys, _OF_REWARDS), (keys & 1) << LINE.shift, totals[:1]),
        _tally(strata, _strata(line_keys, _OF_REWARDS), _LINE.of(line_keys) << LINE.shift, lines[[0, 0, 0]]),
        _tally(distinct(of_pairs), of_pairs, _PAIR.of(pair_keys), pairs),
        old["pairs_by_context"],
        {name: _sums(own, strata, origins.setdefault(name, {0: 0.0})) for name, own in metrics.items()},
    )


def _calendar(packed: list[Any], periods_with_holdout: Ints) -> Calendar:
    """The holdout was not counted by day. It only matters whether a day had any."""
    days, counts, periods, pair_periods = (saving.array_of(each).astype(np.int64) for each in packed)
    return Calendar(days, counts, np.isin(periods, periods_with_holdout).astype(np.int64), periods, pair_periods)


def _sums(old: dict[str, Any], strata: Ints, origins: Origins) -> Sums:
    shifts = np.zeros(1 << CLASS.bits)
    for each, origin in old["origins"].items():
        shifts[each] = origin - origins.setdefault(each, origin)
    keys, (n, d, dd) = _read(old["totals"])
    # The squares were not kept by line, so a line's values are taken to vary as the others of their class do.
    kinds, kind = ranked(keys >> _CLASS.shift)
    pages, sums, squares = (sum_by(kind, each) for each in (n, d, dd))
    variance = np.maximum(ratio(squares - sums**2 / pages, pages - 1), 0)
    shift, cells = shifts[_CLASS.of(keys)], (keys & 1) << LINE.shift | _CLASS.of(keys)
    totals = _tally(strata, _strata(keys, _OF_REWARDS), cells, [n, d + n * shift, dd + shift * (2 * d + n * shift)])

    keys, (n, d) = _read(old["lines"])
    d = d + n * shifts[_CLASS.of(keys)]
    dd = d**2 / n + (n - 1) * variance[kinds.searchsorted(keys >> _CLASS.shift)]
    cells = _LINE.of(keys) << LINE.shift | _CLASS.of(keys)
    lines = _tally(strata, _strata(keys, _OF_REWARDS), cells, [n, n, d, d, dd, n, d, dd])
    return Sums(*(each.in_cells(CLASS.of(each.keys) > 0) for each in (totals, lines)))


def _of_signs(early: dict[str, Any], which: str, origins: Origins, have_ended: bool) -> list[Table]:
    def read(name: str) -> tuple[Ints, Ints, Floats]:
        keys, values = _read(early[which][name])
        age = _SIGNS_AGE.of(keys)
        kept = (age == _SIGNS_ENDED) == have_ended
        return AGE.set(_strata(keys, _OF_SIGNS), ENDED if have_ended else age + 1)[kept], keys[kept], values[:, kept]

    def classes_of(keys: Ints, pages: Floats, rewards: Floats) -> tuple[Ints, Floats]:
        classes = np.where(_SIGNS_CLASS.of(keys), _SIGNS_CLASS.of(keys) + _SIGNS_LEAST_CLASS, 0)
        means = zip(classes.tolist(), (rewards / pages).tolist(), strict=True)
        return classes, np.array([origins.setdefault(*each) for each in means])

    (codes, keys, totals), (line_codes, line_keys, lines), (pair_codes, pair_keys, pairs) = map(
        read, ("totals", "lines", "pairs")
    )
    if not (len(keys) and len(line_keys)):
        return []
    # Rewards were summed from zero, and are now from their origins.
    width, strata = len(lines) - 1, distinct(codes)
    classes, origin = classes_of(keys, totals[0], totals[width])
    products = totals[width + 1 :]
    products[upper_triangle(width)[1] == width - 1] -= origin * totals[1 : width + 1]
    totals[width] -= origin * totals[0]
    products[-1] -= origin * totals[width]
    line_classes, origin = classes_of(line_keys, lines[0], lines[-1])
    lines[-1] -= origin * lines[0]

    cells = _LINE.of(line_keys) << LINE.shift
    table = Table(
        {name: tuple(values) for name, values in early["variates"].items()},
        _calendar(early["calendar"], strata[:0]),
        _tally(strata, codes, 0 * keys, totals[:1]),
        _tally(strata, line_codes, cells, lines[[0, 0, 0]]),
        _tally(distinct(pair_codes), pair_codes, _SIGNS_PAIR.of(pair_keys), pairs),
        False,
        {
            SIGNS: Sums(
                _tally(strata, codes, classes, totals),
                _tally(strata, line_codes, cells | line_classes, [lines[0], *lines]),
            )
        },
    )
    if which == "open":
        days, day = ranked(PERIOD.of(codes) >> 1)
        table = replace(table, calendar=Calendar.of(days, sum_by(day, totals[0]).astype(np.int64), 0 * days))
    return [table]


def _read(packed: list[Any]) -> tuple[Ints, Floats]:
    steps, *values = map(saving.array_of, packed)
    return steps.cumsum(dtype=np.int64), np.array(values, float)


def _strata(keys: Ints, fields: dict[Field, Field]) -> Ints:
    codes: Ints = np.sum([old.of(keys) << new.shift for new, old in fields.items()], axis=0)
    return codes


def _tally(strata: Ints, codes: Ints, cells: Ints, values: Floats | list[Floats]) -> Tally:
    return Tally.summed(strata, strata.searchsorted(codes) << ROW.shift | cells, np.array(values))
