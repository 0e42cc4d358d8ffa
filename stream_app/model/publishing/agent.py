"""The agent's record: how often each line was followed by some reward, in each context."""

from typing import Any

import numpy as np

from stream_app import limits
from stream_app.agent.counts import Counts
from stream_app.agent.record import pack
from stream_app.arrays import ranked
from stream_app.model.inference.contexts import sum_groups
from stream_app.model.publishing.reading import Reading
from stream_app.model.sums.variates import combinations

# Both outcomes of every line in every declared context, and in `other`.
_MOST_CELLS = 2 * (limits.LINES_TIMES_COMBINATIONS + limits.LINES_PER_POOL)


def agent_record(reading: Reading) -> dict[str, Any]:
    ids, strata, variates = list(reading.entries), reading.strata, reading.store.variates
    order, (contexts, context) = sorted(range(len(ids)), key=ids.__getitem__), strata.contexts
    some = reading.goal.whole.cell_positives
    by_outcome = [strata.by_line(each, context, len(contexts)) for each in (strata.cell_pages - some, some)]
    counts = np.stack(by_outcome, axis=-1).take(order, axis=1)
    if np.count_nonzero(counts) > _MOST_CELLS:
        # Too many mixes of declared values and `other` for one record: the rarest become `other` throughout.
        commonest = np.argsort(-counts.sum(axis=(1, 2)), kind="stable")
        cells = np.count_nonzero(counts, axis=(1, 2))[commonest].cumsum()
        contexts = contexts.copy()
        contexts[commonest[cells > _MOST_CELLS - 2 * len(ids)]] = combinations(variates) - 1
        contexts, context = ranked(contexts)
        counts = sum_groups(counts, context)
    line, context, outcome = counts.swapaxes(0, 1).nonzero()
    positions = (line * combinations(variates) + contexts[context]) * 2 + outcome
    domains = {"line": sorted(ids) or ["other"], **variates, "outcome": ["none", "some"]}
    return pack(domains, Counts(positions, counts[context, line, outcome].astype(np.int64)))
