"""Tells whether a pool's open windows are as they were in the last round, in which case its snapshots still hold."""

import numpy as np

from stream_app.arrays import distinct
from stream_app.model.observations import Observations
from stream_app.model.sums.steps import ages_of_windows
from stream_app.stages.ids import hash_name
from stream_app.stages.storage.table import Column, Table

_MULTIPLIER = 0xBF58476D1CE4E5B9


def digests_of(rows: Table, window_ms: Column, now_ms: int) -> Column:
    """By pool, the sum of a hash of each window, so that their order and their division into records leave no trace.

    It covers all that a model reads of an open window: its columns, and the stage that its age puts it in.
    """
    hashes = np.empty(len(rows), np.uint64)
    for window in distinct(window_ms).tolist():
        own = window_ms == window
        hashes[own] = ages_of_windows(now_ms - rows["time"][own], window)
    for column in Observations.__annotations__:
        if column in rows.columns:
            hashes = _mixed(_mixed(hashes) + _words(rows, column))
    digests = np.zeros(len(rows.names["pool"]), np.uint64)
    np.add.at(digests, rows["pool"], hashes)
    return digests


def _words(rows: Table, column: str) -> Column:
    """A number for each row. Padding adds nothing to it."""
    values = rows[column]
    if column in rows.names:
        words = np.array([*map(hash_name, rows.names[column]), 0], np.uint64).take(values)
    elif values.ndim == 2:
        places = np.arange(1, values.shape[1] + 1, dtype=np.uint64)
        words = _mixed(values.astype(float).view(np.uint64) + _mixed(places)) * ~np.isnan(values)
    else:
        words = values.astype(float).view(np.uint64)
    by_row: Column = words.sum(axis=1) if words.ndim == 2 else words
    return by_row


def _mixed(words: Column) -> Column:
    mixed: Column = (words ^ words >> 32) * _MULTIPLIER
    mixed ^= mixed >> 29
    return mixed
