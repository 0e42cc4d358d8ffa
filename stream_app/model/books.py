"""The ledgers of a pool's closed windows, or of its settling ones.

Each choice of variates and of watched metrics has a ledger of its own, and they are merged only to be read. So a change
to those settings destroys nothing, and going back to the old ones brings their evidence back.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from stream_app.arrays import Ints, group
from stream_app.model.ledger import Ledger, RewardSums, Variates, merged
from stream_app.model.rows import RowStack

# Past this many, the two oldest become one, with the newer's variates and the metrics that both have.
_MOST_LEDGERS = 32


def divide(
    rows: RowStack, ledgers: list[Ledger], variates: Variates, measures: Sequence[str], exclude: Ints
) -> Iterator[tuple[Ledger, RowStack, tuple[int, ...]]]:
    """Finds or opens the ledger for each part of one pool's rows, and says which columns of `Rows.watch` it takes.

    `measures` are those of all the columns.
    """
    is_missing = np.isnan(rows.rows.watch)
    unmeasured, patterns = np.zeros(0, np.intp), [0]
    if is_missing.any():
        unmeasured = is_missing @ (1 << np.arange(len(measures)))
        patterns = group(unmeasured, 1 << len(measures))[0].tolist()
    for pattern in patterns:
        part = rows if len(patterns) == 1 else rows.take(unmeasured == pattern)
        # Two metrics that measure the same thing share their sums.
        columns = dict(sorted((measure, at) for at, measure in enumerate(measures) if not pattern >> at & 1))
        ledger = _ledger(ledgers, variates, list(columns), exclude)
        yield ledger, part, tuple(columns.values())


def _ledger(ledgers: list[Ledger], variates: Variates, measures: list[str], exclude: Ints) -> Ledger:
    for ledger in ledgers:
        if list(ledger.watched) == measures and ledger.has_variates(variates):
            return ledger
    if len(ledgers) >= _MOST_LEDGERS:
        ledgers[:2] = [merged(ledgers[:2], ledgers[1].variates, exclude)]
    ledgers.append(Ledger(variates=variates, watched={measure: RewardSums() for measure in measures}))
    return ledgers[-1]
