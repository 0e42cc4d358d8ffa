"""Rows on their way into and out of the pools that `phases.py` names."""

from collections.abc import Sequence

import numpy as np

from stream_app.stages.generations import Generation
from stream_app.stages.phases import DERIVED, PoolKey, is_in_force
from stream_app.stages.storage.table import ABSENT, Column, Table, code_type, codes_in, compacted, concat, taken

OVERALL_LINE = "any page"


def as_stored(impressions: Table, generation: Generation) -> Table:
    """Arriving impressions, with a copy for each pool that is derived from theirs."""
    rules = generation.rules
    if generation.timelines and len(impressions):
        impressions = _after_known_changes(impressions, generation)
    if not (rules.has_derived or _has_derived(impressions)):
        return impressions
    is_copy = are_derived(impressions)
    own = impressions.take(~is_copy)
    stored = [own, _of_one_line(impressions.take(is_copy))]
    derived = list(map(rules.derived_from, own.names["pool"]))
    for code, rows in own.groups(own["pool"]) if len(own) and any(derived) else ():
        stored += [_all_in(rows, name) for name in derived[code]]
    if rules.overall_name:
        since = own.take(own["arrival"] >= generation.overall_from) if generation.overall_from else own
        stored.append(_of_one_line(_all_in(since, rules.overall_name)).having(holdout=np.zeros(len(since), bool)))
    return concat(stored)


def in_phases(impressions: Table, generation: Generation) -> Table:
    """Each in the phase that was in force when it arrived."""
    if not generation.timelines or not (is_past := impressions["arrival"] < _began(impressions, generation)).any():
        return impressions
    names, codes = list(impressions.names["pool"]), impressions["pool"].astype(np.intp)
    past = Table({"row": is_past.nonzero()[0], "arrival": impressions["arrival"][is_past]})
    for code, rows in past.groups(codes[is_past]):
        key = PoolKey.of(names[code])
        times, salts = zip(*generation.timelines[key.pool].ends, strict=True)
        codes[rows["row"]] = len(names) + np.searchsorted(times, rows["arrival"], "right")
        names += [generation.name_of(key.at(salt)) for salt in salts]
    return renamed(impressions, codes, names)


def renamed(rows: Table, codes: Column, pools: Sequence[str]) -> Table:
    """`codes` are each row's place among the `pools`, which may be in any order, and repeat."""
    names = tuple(sorted(set(pools)))
    return rows.naming("pool", taken(codes_in(pools, names, ABSENT).astype(code_type(len(names))), codes), names)


def are_derived(rows: Table) -> Column:
    """A mask of the rows that are no record's own, and so have no fate."""
    if not _has_derived(rows):
        return np.zeros(len(rows), bool)
    return np.array([DERIVED in name for name in rows.names["pool"]]).take(rows["pool"])


def in_force(rows: Table) -> Table:
    """The rows of the pools that users know."""
    flags = list(map(is_in_force, rows.names["pool"]))
    return rows if all(flags) else rows.take(np.array(flags).take(rows["pool"]))


def as_published(windows: Table, generation: Generation) -> Table:
    """With the name of their pool and the number of their `phase`."""
    keys = list(map(PoolKey.of, windows.names["pool"]))
    numbers = np.array([phase.number if (phase := generation.phase_of(key)) else 0 for key in keys], np.int32)
    windows = windows.having(phase=taken(compacted(numbers), windows["pool"]))
    return renamed(windows, windows["pool"], [key.pool for key in keys])


def _after_known_changes(impressions: Table, generation: Generation) -> Table:
    """What arrives in the very millisecond of a change, as on a clock that stands still, goes by the log's order."""
    arrival, span = impressions["arrival"], range(impressions["arrival"].min(), impressions["arrival"].max() + 1)
    for code, name in enumerate(impressions.names["pool"]):
        for end, _ in generation.timelines[name].ends if name in generation.timelines else ():
            if end - 1 in span:
                arrival = arrival + ((arrival == end - 1) & (impressions["pool"] == code))
                span = range(span.start, max(span.stop, end + 1))
    return impressions.having(arrival=arrival)


def _began(rows: Table, generation: Generation) -> Column:
    """When the phase in force began in each row's pool."""
    timelines = (generation.timelines.get(PoolKey.of(name).pool) for name in rows.names["pool"])
    return np.array([each.ends[-1][0] if each else 0 for each in timelines], np.int64).take(rows["pool"])


def _has_derived(rows: Table) -> bool:
    return DERIVED in "".join(rows.names["pool"])


def _all_in(rows: Table, pool: str) -> Table:
    return rows.naming("pool", np.zeros(len(rows), np.int8), (pool,))


def _of_one_line(rows: Table) -> Table:
    """For the overall result, it matters only who was held out."""
    first = np.zeros(len(rows), np.int8)
    rows = rows.naming("lines", first[:, None], (OVERALL_LINE,)).naming("context", first, ("{}",))
    return rows.naming("eligible", first + ABSENT, ()).having(propensities=np.zeros((len(rows), 0), np.float32))
