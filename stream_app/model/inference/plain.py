"""The plain model: one table of moments that bleeds by the observation, and the latent solve without shrinkage."""

import numpy as np

from stream_app.arrays import Floats, Ints
from stream_app.model.inference.evidence import Evidence
from stream_app.model.inference.latent import latent_weights, rank_for
from stream_app.model.inference.strata import Strata
from stream_app.model.sums.moments import Moments, centred
from stream_app.model.sums.store import Store
from stream_app.model.sums.table import REWARD, Table


def solve(moments: Moments, lines: Ints) -> tuple[int, Floats]:
    """The rank, and the weights of these lines."""
    rank = rank_for(moments.weight, len(lines))
    return rank, latent_weights(moments.cov_xx[lines[:, None], lines], moments.cov_xr[lines], rank)


def follow_settings(store: Store) -> None:
    """Gives a plain pool the moments of its closed windows, and takes them from any other."""
    state = store.state
    if store.settings.model != "plain":
        state.moments = None
    elif state.moments is None or state.left_out != store.left_out():
        state.moments, state.left_out = _moments_of(store, state.closed), store.left_out()
    else:
        state.moments.bleed = store.settings.bleed


def with_settling(store: Store) -> Moments | None:
    """As if the settling windows had come after the closed. They come in no order, so they bleed by day."""
    state = store.state
    if state.moments is None or not state.settling:
        return state.moments
    (weight, mean, sums), bleed = state.moments.state(), state.moments.bleed
    later = store.table_of(REWARD, *state.settling).without_days(store.exclude)
    decay = bleed ** float(later.calendar.counts.sum())
    both = Moments.from_state(weight * decay, mean, sums * decay, bleed)
    both.merge(_moments_of(store, [later]))
    return both


def rebuild(evidence: Evidence, bleed: float) -> Moments:
    """The moments that these observations would have made, were those of an age band to bleed as one."""
    strata, counts = evidence.strata, evidence.strata.day_counts
    if not len(counts):
        return Moments(strata.dim, bleed)
    by_day = np.ones(len(counts))
    if bleed < 1:
        by_day = bleed ** (counts.sum() - counts.cumsum()) * (1 - bleed**counts) / (1 - bleed) / counts
    weights, together = strata.banded(by_day)[strata.day], np.zeros(len(strata.day), np.intp)
    pages, rewards = (strata.by_line(each, together, 1, weights)[0] for each in (strata.cell_pages, evidence.cell_sums))
    pairs, varied = strata.by_pair(together, 1, weights)[0] + np.diag(pages), strata.shown.sum(axis=0) < counts.sum()
    weight, total, squares = (float(weights @ each) for each in (strata.pages, evidence.sums, evidence.squares))
    mean, sums = centred(weight, pairs, rewards, total, squares, varied)
    mean[-1] += evidence.centre
    return Moments.from_state(weight, mean, sums, bleed)


def _moments_of(store: Store, tables: list[Table]) -> Moments:
    table, lines = store.table_of(REWARD, *tables).without_days(store.exclude), np.arange(store.state.roster.dim)
    origins = store.state.origins.get(REWARD, {})
    evidence = Evidence(Strata(table, lines, 0 * lines), table.metrics[REWARD], origins, cut_outliers=False)
    return rebuild(evidence, store.settings.bleed)
