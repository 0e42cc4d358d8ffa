"""The likelihood of the lines' weights, by epoch and context, with base rates taken out.

    xx = sum over pages of fade x x' scale^2 / variance
    xr = sum over pages of fade x r  scale / variance

where x has the page's centred lines (see `matching`), r is its reward, and the variance is that of r within matched
sets. An *epoch* is a run of days within which the lines' effects are taken not to change.
"""

from typing import NamedTuple

import numpy as np

from stream_app.arrays import Floats, Ints, number_runs, ratio, run_starts, starts_of, sum_by, sum_runs
from stream_app.model.inference.evidence import Evidence
from stream_app.model.inference.matching import MatchedSets
from stream_app.model.inference.strata import Strata
from stream_app.model.priors import PRIORS
from stream_app.model.sums.calendar import sum_after

_ROUNDING, _NEGLIGIBLE = 1e-12, 1e-9
_MOST_NUMBERS = 6_000_000


class Conversion(NamedTuple):
    """The part of the reward that says only whether there was any. The rest says how much."""

    xr: Floats
    """By epoch and line."""
    noise: float
    """Its share of the reward's variance."""


class Likelihood(NamedTuple):
    """The likelihood of weights w, in units of `scale`, is exp(xr w - w xx w / 2). Epochs come oldest first."""

    scale: float
    precision: float
    """Of one reward, in units of the scale."""
    contexts: Ints
    epoch: Ints
    """By day of the strata."""
    pages: Floats
    """By epoch, faded."""
    fade: Floats
    """By epoch, the weight that its observations have been given."""
    xx: Floats
    """By epoch, context, line and line. In a large pool, all contexts share one square."""
    xr: Floats
    """By epoch, context and line."""
    diagonal: Floats
    """About that of `xx`, but always by context."""
    level: Floats
    """By epoch and context, as `xx`: how large effects are there, against the usual."""
    conversion: Conversion | None
    """None unless both parts of the reward vary."""

    def parts(self) -> list[tuple[Floats, float, float]]:
        """For each part of the reward: its `xr` by epoch, its share of the noise, and the size of its effects.

        Whether a visitor converts is far less noisy than by how much, so the two are fitted apart.
        """
        xr = self.xr.sum(axis=1)
        if not (part := self.conversion):
            return [(xr, 1.0, 1.0)]
        return [(part.xr, part.noise, 1.0), (xr - part.xr, 1 - part.noise, PRIORS.amount_size)]

    def residuals(self, weights: Floats) -> Floats:
        """What `weights` leave unexplained of `xr`."""
        explained = self.xx @ weights
        if explained.shape != self.xr.shape:
            explained = explained * ratio(self.diagonal, self.diagonal.sum(axis=1, keepdims=True))
        return self.xr - explained

    def pooled_xx(self, memory: Floats) -> Floats:
        """Over all contexts, with each epoch weighed by `memory`, or by each of its rows."""
        dim = self.xr.shape[-1]
        xx = memory.repeat(self.xx.shape[1], axis=-1) @ self.xx.reshape(-1, dim * dim)
        return xx.reshape(*memory.shape[:-1], dim, dim)


def likelihood_of(evidence: Evidence, epoch: Ints | None = None) -> Likelihood | None:
    """None until rewards have varied in a matched set. With an `epoch` for each day, nothing is faded or levelled."""
    strata, dim, as_given = evidence.strata, evidence.strata.dim, epoch is not None
    if not (dim and evidence.squares.any()):
        return None
    epoch, fade = (epochs_of(strata), strata.fade[strata.day]) if epoch is None else (epoch, np.ones(len(strata.day)))
    (contexts, context), epochs = strata.contexts, int(epoch[-1]) + 1
    groups = epoch[strata.day] * len(contexts) + context
    weights, sets = _matched(strata, groups, fade)
    freedom, variation = sets.freedom.sum(), sets.variation(evidence).sum()
    # Less variation than this is rounding, or too small a number to square again.
    if freedom < 0.5 or variation <= max(_ROUNDING * weights @ evidence.squares, 1e-200):
        return None
    scale = evidence.scale(weights)
    precision, gain = scale**2 * freedom / variation, scale * freedom / variation

    square = np.arange(epochs * len(contexts)) // (1 if strata.table.pairs_by_context else len(contexts))
    squares = int(square[-1]) + 1
    level = np.ones(squares) if as_given else _levels(evidence, weights, sets, square[groups], squares, precision)
    xx = sets.xx(square, squares)
    xx *= precision * level[:, None, None]
    xr = gain * sum_runs(sets.group, sets.xr(evidence.cell_weighted[-1]), len(square))
    diagonal = precision * level[square, None] * sum_runs(sets.group, sets.information, len(square))

    # The same again, for a reward that is the mean amount wherever the real one is not zero.
    conversion, converted = None, sets.total(evidence.by_row(evidence.total_pages * abs(evidence.total_sign)))
    amount = (weights @ evidence.sums + evidence.centre * sets.pages.sum()) / max(converted.sum(), 1e-300)
    noise = float(amount**2 * (converted - converted**2 / sets.pages).sum() / variation)
    if PRIORS.least_part < noise < 1 - PRIORS.least_part:
        by_set = amount * gain * sets.xr(evidence.cell_weighted_conversions)
        conversion = Conversion(sum_runs(sets.group // len(contexts), by_set, epochs), noise)

    pages, faded_twice = (sum_by(epoch[strata.day], each * strata.pages) for each in (fade, fade**2))
    return Likelihood(
        scale,
        float(precision),
        contexts,
        epoch,
        pages,
        faded_twice / pages,
        xx.reshape(epochs, -1, dim, dim),
        xr.reshape(epochs, -1, dim),
        diagonal.reshape(epochs, -1, dim),
        level.reshape(epochs, -1),
        conversion,
    )


def epochs_of(strata: Strata) -> Ints:
    """Numbers the days in runs of age bands. The latest are short, so a change is seen soon."""
    if strata.day_counts.sum() < PRIORS.epoch_observations:
        return np.zeros(len(strata.days), np.intp)
    first = starts_of(strata.age_band)
    doublings = np.log2(1 + strata.day_ages[np.append(first[1:], len(strata.days)) - 1])
    per_doubling = min(PRIORS.epochs_per_doubling, (most_epochs(strata) - 0.1) / max(doublings[0], 1))
    begins = run_starts((doublings * per_doubling).astype(np.intp))
    # An epoch with few observations joins the one before it.
    fills = (strata.day_counts + sum_after(strata.day_counts))[first[begins]] // PRIORS.epoch_observations
    begins[begins] = np.append(True, fills[1:] > np.append(fills[2:], 0)[: len(fills) - 1])
    return number_runs(begins)[strata.age_band]


def most_epochs(strata: Strata) -> int:
    """As many as there is room for."""
    dim, contexts = strata.dim, max(len(strata.contexts[0]), 1)
    return max(2, _MOST_NUMBERS // (dim * (dim * contexts if strata.table.pairs_by_context else max(dim, contexts))))


def _matched(strata: Strata, groups: Ints, weights: Floats) -> tuple[Floats, MatchedSets]:
    """Days on which everyone saw one page, as after shipping it, must not move the scale that the weights are in."""
    sets, period = MatchedSets(strata, groups, weights), strata.pair_period[strata.day]
    compared = sum_by(period, (sets.information.sum(axis=1) > _NEGLIGIBLE * sets.pages)[sets.of_row])
    alike = ((compared == 0) & (sum_by(period, strata.pages) > PRIORS.matched_pages))[period]
    if alike.any() and not alike.all():
        weights = np.where(alike, _NEGLIGIBLE * weights, weights)
        sets = MatchedSets(strata, groups, weights)
    return weights, sets


def _levels(
    evidence: Evidence, weights: Floats, sets: MatchedSets, groups: Ints, count: int, precision: float
) -> Floats:
    """Each group's scale against the usual one. Where conversions are commoner, effects and noise grow too.

    If both are `level` times the usual, a group's `xx` is multiplied by `level`, and its `xr` stays as it is.
    A row counts by the information in a page of it, and a group of few pages is pulled toward a level of 1.
    """
    information = sets.information @ (1 / (sets.information.sum(axis=0) + 1)) / sets.pages
    pages = sum_by(groups, weights * evidence.strata.pages, count)
    usual = np.array(pages @ evidence.scales(weights, groups, count) / pages.sum())
    own = evidence.scales(weights * information[sets.of_row], groups, count)
    prior_pages = PRIORS.level_conversions / precision if precision else 0
    return ratio(ratio(pages * own, usual) + prior_pages, pages + prior_pages)
