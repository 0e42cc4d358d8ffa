"""The signs of life as a regression's sums, by how far the windows have run."""

from typing import NamedTuple

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, ratio, sum_by, sum_runs
from stream_app.model.inference.evidence import Evidence
from stream_app.model.inference.matching import MatchedSets
from stream_app.model.sums.pages import upper_triangle
from stream_app.model.sums.steps import span_steps, spans_reached

_ROUNDING = 1e-12


class Signs(NamedTuple):
    """The first axis is the span that the windows are in, and last those that have ended.

    The columns are: whether the visitor signed up, the active steps of each span, and the reward so far.
    Lines come in blocks that are solved apart: one block of them all, or else a block for each.
    """

    direction: int
    """-1 where rewards are costs, so that signs of life are for the worse."""
    windows: Floats
    freedom: Floats
    """The windows, less one for each matched set."""
    sums: Floats
    """By column."""
    sizes: Floats
    """As `sums`, but of absolute values."""
    yy: Floats
    """By two columns: the sums of centred products."""
    xx: Floats
    """By block and two lines."""
    xy: Floats
    """By column, block and line."""
    contexts: Ints
    """Those that have windows. It has no axis of spans."""
    pages_by_context: Floats
    """By context and line."""
    xy_by_context: Floats
    """By column, context and line."""

    @property
    def pages(self) -> Floats:
        """By line."""
        pages: Floats = self.pages_by_context.sum(axis=1)
        return pages

    def departures(self, members: Flags, lines: Ints, slot: Ints) -> "Signs":
        """What these lines have in each group beyond what all share. `members` are each group's contexts."""
        pages, xy = (members @ each[..., lines] for each in (self.pages_by_context, self.xy_by_context))
        shares = pages[:, None]
        xy = xy - shares * ratio(xy.sum(axis=2, keepdims=True), shares.sum(axis=2, keepdims=True))
        # Groups that show different lines have different means, which is no departure of any line.
        rivals = np.equal.outer(slot[lines], slot[lines]).astype(float)
        xy -= shares * ratio(xy @ rivals, shares @ rivals)
        return self._replace(xx=pages.reshape(len(pages), -1, 1, 1), xy=xy.reshape(*xy.shape[:2], -1, 1))


def read_signs(evidence: Evidence, day_weights: Floats, window_ms: int, paired: bool) -> Signs | None:
    """None if nothing has varied within a matched set. Unless `paired`, each line is measured on its own."""
    strata, spans = evidence.strata, len(span_steps(window_ms))
    (contexts, context), span = strata.contexts, spans_reached(strata.age, window_ms)
    weights, count = np.maximum(strata.banded(day_weights), _ROUNDING)[strata.day], spans * len(contexts)
    sets = MatchedSets(strata, span * len(contexts) + context, weights)
    of_set, of_total, weights = sets.group // len(contexts), span[evidence.total_row], weights[evidence.total_row]

    def summed(groups: Ints, count: int, by_total: Floats) -> Floats:
        return np.array([np.bincount(groups, each, count) for each in by_total * weights], float).T

    by_set = summed(sets.of_row[evidence.total_row], len(sets.pages), evidence.total_columns)
    products, (one, other) = summed(of_total, spans, evidence.total_products), upper_triangle(evidence.width)
    centred = products - sum_runs(of_set, by_set[:, one] * by_set[:, other] / sets.pages[:, None], spans)
    yy = np.zeros((spans, evidence.width, evidence.width))
    # What is left of columns that are all alike is rounding.
    yy[:, one, other] = yy[:, other, one] = centred * (abs(centred) > _ROUNDING * abs(products))
    if not yy.any():
        return None
    uncentred = np.vstack([evidence.total_columns[:-1], evidence.total_values])
    sums, sizes = summed(of_total, spans, uncentred), summed(of_total, spans, abs(uncentred))

    shape = spans, len(contexts), strata.dim
    pages = sum_runs(sets.group, sets.worth, count).reshape(shape)
    by_context = np.stack([sum_runs(sets.group, sets.xr(x), count).reshape(shape) for x in evidence.cell_weighted], 1)
    xy = by_context.sum(axis=2)
    if paired:
        xx, xy = sets.xx(np.arange(count) // len(contexts), spans)[:, None], xy[:, :, None]
    else:
        xx, xy = pages.sum(axis=1)[..., None, None], xy[..., None]
    direction = -1 if sums[:, -1].sum() < 0 and yy[:, -1, :-1].sum() < 0 else 1
    windows, freedom = sum_by(of_set, sets.pages, spans), sum_by(of_set, sets.freedom, spans)
    return Signs(direction, windows, freedom, sums, sizes, yy, xx, xy, contexts, pages, by_context)
