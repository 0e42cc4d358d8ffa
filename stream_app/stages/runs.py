"""Array idioms for rows that lie in sorted runs."""

from collections.abc import Iterator

import numpy as np

from stream_app.stages.table import Column

_TIME_BITS = 43
_PACKABLE_GROUPS = 1 << (63 - _TIME_BITS)
_KEYS_PER_SLICE = 1 << 15


def timeline(group: Column, time: Column, groups: int) -> Column:
    """Keys that sort by group, then by time. Keys made with the same count of `groups` compare with each other."""
    # Complex numbers sort by their real part first: slower, but with room for any count.
    keys: Column = group.astype(np.int64) << _TIME_BITS | time if groups <= _PACKABLE_GROUPS else group + 1j * time
    return keys


def run_starts(*columns: Column) -> Column:
    """A mask of the rows that differ from the row before in any of these columns."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def run_heads(*columns: Column) -> Column:
    """For each row, the index of the first row of its run."""
    return np.maximum.accumulate(np.arange(len(columns[0])) * run_starts(*columns))


def distinct(keys: Column) -> Column:
    ordered = np.sort(keys)
    once: Column = ordered[run_starts(ordered)]
    return once


def among(keys: Column, ordered: Column) -> Column:
    """A mask of the keys that are in a sorted array."""
    if not len(ordered):
        return np.zeros(len(keys), bool)
    found: Column = ordered.take(ordered.searchsorted(keys), mode="clip") == keys
    return found


def paired(first: Column, hashes: Column) -> Column:
    """One hash for each pair of a number and a hash."""
    mixed: Column = first.astype(np.uint64, copy=False) * np.uint64(0x9E3779B97F4A7C15) + hashes
    return mixed


def spans(starts: Column, ends: Column) -> tuple[Column, Column]:
    """Every index in every range, with the number of its range: (ranges, indexes)."""
    sizes = ends - starts
    ranges = np.arange(len(sizes)).repeat(sizes)
    return ranges, np.arange(len(ranges)) + (ends - sizes.cumsum())[ranges]


def chain(heads: Column, keys: Column, reach: Column) -> Column:
    """A mask of each run's head, then of the first row whose key gets to that row's `reach`, and so on."""
    chosen = np.append(heads, True)
    rows = (heads & ~chosen[1:]).nonzero()[0]
    while len(rows):
        rows = keys.searchsorted(reach[rows])
        rows = rows[~chosen[rows]]
        chosen[rows] = True
    return chosen[:-1]


def slices(keys: Column) -> Iterator[Column]:
    """Few enough keys at a time that their rows stay in cache, and that memory does not follow a backlog."""
    return (keys[start : start + _KEYS_PER_SLICE] for start in range(0, len(keys), _KEYS_PER_SLICE))
