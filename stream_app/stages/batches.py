"""Cuts the join's work into batches whose memory is bounded, whatever one visitor does."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_app import limits
from stream_app.stages.runs import distinct, run_heads
from stream_app.stages.store import Found, Store
from stream_app.stages.table import Column, Table


class Batch(NamedTuple):
    visitors: Column
    impressions: Found
    outcomes: Found
    most_outcomes: int
    """How many a visitor may have."""


def batches(visitors: Column, impressions: Store, outcomes: Store) -> Iterator[Batch]:
    """An outcome is paired with a window in each of its visitor's pools, and those pairs are what takes memory."""
    batch = Batch(visitors, impressions.find(visitors), outcomes.find(visitors), limits.EVENTS_PER_VISITOR)
    shown, outcome_rows = batch.impressions.rows, batch.outcomes.rows
    names = len(shown.names.get("pool", ()))
    if names * len(outcome_rows) <= limits.OUTCOME_COPIES:
        yield batch
        return
    pools = np.bincount(
        distinct(visitors.searchsorted(shown["visitor"]) * names + shown["pool"]) // names, minlength=len(visitors)
    )
    if pools[visitors.searchsorted(outcome_rows["visitor"])].sum() <= limits.OUTCOME_COPIES:
        yield batch
    elif len(visitors) == 1:
        yield batch._replace(most_outcomes=min(batch.most_outcomes, limits.OUTCOME_COPIES // int(pools[0])))
    else:
        del batch, shown, outcome_rows
        for half in np.array_split(visitors, 2):
            yield from batches(half, impressions, outcomes)


def surplus(rows: Table, tie_break: str, most: int) -> Column:
    """Each visitor's latest rows past so many. Ties with the last one kept stay, so that row order never decides."""
    extra = np.zeros(len(rows), bool)
    if len(rows) > most:
        keys = [rows[name] for name in (tie_break, "time", "visitor")]
        order = np.lexsort(keys)
        ordered = [key[order] for key in keys]
        extra[order] = run_heads(*ordered) - run_heads(ordered[-1]) >= most
    return extra
