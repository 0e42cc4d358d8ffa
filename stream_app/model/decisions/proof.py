"""The one statistic that proves a difference between two groups of pages, however often one looks.

In each matched set, a group's mean weighs its pages by w = 1 / propensity. That estimates what all the set's visitors
would have earned in that group, whoever was likelier to get it. The sets' gaps are added by what each is worth:

    n     = (Σw)² / Σw²                      worth = 1 / (1 / n_a + 1 / n_b)
    score = Σ worth (mean_a - mean_b)        noise = Σ (worth² (own_a + own_b) + 2 worth σ²) / 3

where σ² is the variance of the set's rewards, and own = Σ w² (r - the set's mean)² / (Σw)². If the groups earn the
same, the draw alone gives the score a mean of zero. Then exp(λ score - λ² noise / 2) does not grow on average, whatever
the rewards' skew (Delyon, 2009), and nor does its mixture over λ, `log_ratio`. So that ever reaches k with a chance of
at most 1 / k (Ville's inequality). The looks are worked out anew from the sums, whenever anyone looked.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, group, ratio, starts_of, sum_by
from stream_app.model.inference.bayes_factors import log_likelihoods
from stream_app.model.inference.evidence import Evidence
from stream_app.model.inference.matching import MatchedSets
from stream_app.model.priors import PRIORS
from stream_app.model.sums.table import Draw

# Of the difference between two lines.
PRIOR_VARIANCE = 2 * PRIORS.usual_size**2
_GROWTH = np.geomspace(0.01, 3_000, 100)[:, None]


def log_ratio(difference: Floats, precision: Floats) -> Floats:
    """The log likelihood ratio of a difference from the prior, against none. One below zero counts as none."""
    return log_likelihoods(PRIOR_VARIANCE, precision, np.maximum(difference, 0) * precision)


class Arms(NamedTuple):
    """A row for each matched set, in the order of their last days, and a column for each line or other group."""

    day: Ints
    """From here to `is_logged` by set alone: a place among the days."""
    context: Ints
    is_logged: Flags
    weights: Floats
    """Σw."""
    squares: Floats
    """Σw²."""
    mean: Floats
    """From here on, in units of the scale."""
    own: Floats
    variance: Floats
    """σ², among the visitors who saw the line's slot."""

    def only(self, sets: Flags) -> "Arms":
        return self if sets.all() else Arms._make(each[sets] for each in self)


def arms_of(evidence: Evidence, scale: float, picks: Floats, eligible: Ints) -> Arms:
    """The lines' arms. `picks` has the places of each line's slot, and `eligible` codes each row's set.

    Pages with propensities, the holdout's and those without are never compared with each other. The last are taken as
    evenly randomised in their set. A line that was sure to be shown, or whose propensity cannot be, proves nothing.
    """
    strata = evidence.strata
    sets = MatchedSets(strata, strata.contexts[1], np.ones(len(strata.day)), eligible)
    last_day = np.zeros(len(sets.pages), np.intp)
    np.maximum.at(last_day, sets.of_row, strata.day)
    order, kinds = last_day.argsort(kind="stable"), Draw.APART + 1
    kept = (strata.cell_draw < kinds).nonzero()[0]
    codes = order.argsort()[sets.of_row[strata.cell_row[kept]]] * kinds + strata.cell_draw[kept]
    codes, row = group(codes, len(order) * kinds)
    cells, size = row * strata.dim + strata.cell_line[kept], len(codes) * strata.dim
    by_cell = [strata.cell_pages, evidence.cell_sums, evidence.cell_squares, strata.cell_weights]
    by_cell += [evidence.cell_weighted[-1], strata.cell_squared_weights, *evidence.cell_twice_weighted]
    n, y, yy, w, wy, ww, wwy, wwyy = (sum_by(cells, x[kept], size).reshape(-1, strata.dim) for x in by_cell)

    pages = strata.slot_total(n)
    level = ratio(strata.slot_total(y), pages)
    variance = ratio(np.maximum(strata.slot_total(yy) - pages * level**2, 0), pages - picks)
    own = ratio(np.maximum(wwyy - 2 * level * wwy + level**2 * ww, 0), w**2)
    of_set = order[codes // kinds]
    figures = (ratio(wy, w) + evidence.centre) / scale, own / scale / scale, variance / scale / scale
    return Arms(last_day[of_set], sets.group[of_set], codes % kinds != Draw.UNLOGGED, w, ww, *figures)


@dataclass(frozen=True)
class Looks:
    """Sums up to the end of each day, oldest first, with a column for each pair of groups. In units of the scale."""

    days: Ints
    worth: Floats
    score: Floats
    noise: Floats
    behind: Floats
    """Like the score, but of the second group's means alone."""
    unseen: Floats
    """What the score would gain, were the visitors that one group's weights lack put in with a reward of zero."""
    unseen_noise: Floats

    @classmethod
    def of(cls, arms: Arms, one: Ints, other: Ints) -> "Looks":
        (w_a, w_b), (ww_a, ww_b), (mean_a, mean_b) = ((x[:, one], x[:, other]) for x in arms[3:6])
        worth = ratio(w_a**2 * w_b**2, ww_a * w_b**2 + ww_b * w_a**2)
        # Both groups' weights add up to about the set's visitors, unless some of those could not have had one of them.
        imbalance = ratio(2 * (w_a - w_b), w_a + w_b) * arms.is_logged[:, None]
        by_chance = PRIORS.imbalance_sd * ratio(2 * np.sqrt(ww_a + ww_b), w_a + w_b)
        worth *= abs(imbalance) <= by_chance + PRIORS.tolerated_loss
        noise = worth * (worth * (arms.own[:, one] + arms.own[:, other]) + 2 * arms.variance[:, one]) / 3
        level = (mean_a + mean_b) / 2 * arms.is_logged[:, None]
        by_set = worth, worth * (mean_a - mean_b), noise, worth * mean_b, worth * imbalance * level, worth * level**2
        if not len(starts := starts_of(arms.day)):
            return cls(np.zeros(1, np.intp), *np.zeros((6, 1, len(one))))
        return cls(arms.day[starts], *np.add.reduceat(by_set, starts, axis=1).cumsum(axis=1))

    @cached_property
    def difference(self) -> Floats:
        return ratio(self.score, self.worth)

    @cached_property
    def precision(self) -> Floats:
        return ratio(self.worth**2, self.noise)

    @cached_property
    def log_ratio(self) -> Floats:
        return log_ratio(self.difference, self.precision)

    @property
    def holds(self) -> Flags:
        """By pair, whether the lead is still there."""
        flags: Flags = self.score[-1] > PRIORS.hold * np.sqrt(self.noise[-1])
        return flags

    def reaches(self, needed: float, is_day_over: bool) -> Flags:
        """By look and pair, whether that look proves a lead that still holds."""
        bar = np.full((len(self.days), 1), np.log(needed))
        bar[-1] += 0 if is_day_over else np.log(PRIORS.same_day_proof)
        return (self.log_ratio >= bar) & self.holds

    @property
    def outlasts_losses(self) -> Flags:
        """By look and pair, whether the lead stays clear if pages that went unlogged are allowed for.

        Those that the leader lacks are taken to have earned nothing. Those that its rival clearly lacks, double.
        """
        is_lacking = (self.unseen < 0) | (self.unseen > PRIORS.clear_lead * np.sqrt(self.unseen_noise))
        lead = self.score - abs(self.unseen)
        return ~is_lacking | (lead >= PRIORS.confirming_lead * np.sqrt(self.noise + self.unseen_noise))

    def missing_precision(self, gap: Floats, needed: float) -> Floats:
        """For each pair, how much more a proof takes, if the pages to come differ by `gap`. It may be infinite."""
        now, difference = self.precision[-1], self.difference[-1]
        more = _GROWTH * (now + 1 / PRIOR_VARIANCE)
        enough = log_ratio((now * difference + more * gap) / (now + more), now + more) >= np.log(needed)
        return np.where(self.reaches(needed, True).any(axis=0), 0, np.where(enough, more, np.inf).min(axis=0))
