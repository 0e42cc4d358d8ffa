"""Array idioms for rows that lie in sorted runs."""

from collections.abc import Iterator

import numpy as np

from stream_app.stages.storage.table import Column

_TIME_BITS = 43
NEVER = (1 << _TIME_BITS) - 1
_PACKABLE_GROUPS = 1 << (63 - _TIME_BITS)
_KEYS_PER_SLICE = 1 << 15


def timeline(group: Column, time: Column, groups: int) -> Column:
    """Keys that sort by group, then by time. Keys made with the same count of `groups` compare with each other."""
    # Complex numbers sort by their real part first: slower, but with room for any count.
    keys: Column = group.astype(np.int64) << _TIME_BITS | time if groups <= _PACKABLE_GROUPS else group + 1j * time
    return keys


def order_of_hashes(hashes: Column) -> Column:
    """As a stable `argsort`, in half its time: each hash's last bits make way for its index, and a plain sort does."""
    last_bits = np.uint64((1 << len(hashes).bit_length()) - 1)
    marked = hashes & ~last_bits | np.arange(len(hashes), dtype=np.uint64)
    marked.sort()
    order: Column = (marked & last_bits).view(np.int64)
    # Two hashes may differ in no other bits.
    return order if ((ordered := hashes.take(order))[1:] >= ordered[:-1]).all() else hashes.argsort(kind="stable")


def among(keys: Column, ordered: Column) -> Column:
    """A mask of the keys that are in a sorted array."""
    if not len(ordered):
        return np.zeros(len(keys), bool)
    found: Column = ordered.take(ordered.searchsorted(keys), mode="clip") == keys
    return found


def places_among(hashes: Column, ordered: Column) -> tuple[Column, Column]:
    """Which hashes are in a sorted array that is not empty, and where. Most are not, which their last bits show."""
    last_bits = np.uint64((16 << len(ordered).bit_length()) - 1)
    seen = np.zeros(last_bits + 1, bool)
    seen[(ordered & last_bits).view(np.int64)] = True
    rows = seen.take((hashes & last_bits).view(np.int64)).nonzero()[0]
    places = ordered.searchsorted(hashes := hashes.take(rows))
    found = ordered.take(places, mode="clip") == hashes
    return rows[found], places[found]


def among_equals(starts: Column) -> Column:
    """Given where the runs start, a mask of the rows that are not alone in theirs."""
    mask: Column = ~(starts & np.append(starts[1:], True))
    return mask


def paired(first: Column, hashes: Column) -> Column:
    """One hash for each pair of a number and a hash."""
    mixed: Column = first.astype(np.uint64, copy=False) * np.uint64(0x9E3779B97F4A7C15) + hashes
    return mixed


def spans(starts: Column, ends: Column) -> tuple[Column, Column]:
    """Every index in every range, with the number of its range: (ranges, indexes)."""
    sizes = ends - starts
    ranges = np.arange(len(sizes)).repeat(sizes)
    return ranges, np.arange(len(ranges)) + (ends - sizes.cumsum())[ranges]


def covered(starts: Column, ends: Column, length: int) -> Column:
    """A mask of the indexes that lie in any of these ranges."""
    filled = starts < ends
    edges = np.bincount(starts[filled], minlength=length + 1) - np.bincount(ends[filled], minlength=length + 1)
    mask: Column = edges[:-1].cumsum() > 0
    return mask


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
