"""Each pool's share of the evidence of a stack."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, ratio
from stream_app.model.calendar import ERA
from stream_app.model.evidence import Evidence, Source
from stream_app.model.priors import PRIORS
from stream_app.model.stacks import in_stacks
from stream_app.model.tally import UNCOMPARED

_Result = TypeVar("_Result")


class Summary(NamedTuple):
    """What every pool's snapshot needs. The rest is in its `evidence`."""

    stack: Evidence
    at: int
    days: Ints
    fade: Floats
    pages: Floats
    held: Floats
    """Up to here by day, as `Evidence` has them."""
    tried: Flags
    """By line."""
    windows: int
    uncompared: int
    outliers: int
    deals: int
    effective: float
    """From here on, faded."""
    mean: float
    sd: float

    @property
    def source(self) -> Source:
        return self.stack.sources[self.at]

    @property
    def evidence(self) -> Evidence:
        return self.stack.alone(self.at)


def summarise(sources: Sequence[Source]) -> list[Summary]:
    summaries = in_stacks(_summaries, dict(enumerate(sources)), Source.shape)
    return [summaries[at] for at in range(len(sources))]


def of_each(read: Callable[[Evidence], Sequence[_Result]], pools: Sequence[Summary]) -> list[_Result]:
    """`read` gives a result for each pool of a stack, and is called once for each stack."""
    results = {stack: read(stack) for stack in dict.fromkeys(each.stack for each in pools)}
    return [results[each.stack][each.at] for each in pools]


def _summaries(sources: list[Source]) -> Iterator[Summary]:
    stack = Evidence(*sources)
    owners, (pages, sums, squares) = stack.day_owners, stack.totals(stack.fade[stack.day])
    mean = ratio(sums, pages)
    by_day = stack.days % ERA, stack.fade, stack.pages_by_day, stack.held_by_day
    counts = stack.total(stack.pages), stack.total(stack.pages * (stack.eligible == UNCOMPARED)), stack.outliers
    moments = pages, stack.centre + mean, np.sqrt(np.maximum(ratio(squares, pages) - mean**2, 0))
    return map(
        Summary,
        [stack] * len(sources),
        range(len(sources)),
        *map(owners.split, by_day),
        owners.total_rows(stack.shown) >= PRIORS.tried_windows,
        *np.array(counts, np.int64).tolist(),
        stack.deals,
        *np.array(moments).tolist(),
    )
