"""Some rivals against each other: who leads, whether that is proved, and what speaks against saying so."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_app.arrays import Flags, Floats, Ints, ratio, sum_by
from stream_app.model.decisions.proof import PRIOR_VARIANCE, Arms, Looks, arms_of
from stream_app.model.decisions.rivals import EligibleLines
from stream_app.model.decisions.week import WEEK, Progress
from stream_app.model.inference.estimate import Belief, Estimate
from stream_app.model.inference.matrices import inverse, plus_diagonal
from stream_app.model.priors import PRIORS
from stream_app.model.sums.table import Draw
from stream_app.snapshots import Reason

# Comparing with hundreds is slow, and while the leaders are in doubt the closest rivals tell enough.
_CLOSEST_RIVALS = 32


class Scope:
    """One metric's evidence in all contexts, or in one group of its estimate's division."""

    def __init__(self, found: Estimate, sets: EligibleLines, progress: Progress) -> None:
        self.found, self.sets, self.progress, self.belief = found, sets, progress, found.belief
        self.group: int | None = None
        self.contexts = np.ones(len(found.likelihood.contexts), bool)
        self._arms: dict[tuple[bytes, bool], Arms] = {}

    def groups(self, most: int) -> list["Scope"]:
        """The busiest, if the lines are more likely to differ by context than not."""
        found, scopes = self.found, []
        if (division := found.division) and division.chance >= PRIORS.contexts_differ:
            pages = np.bincount(found.group_of_rows(division), found.strata.pages)
            for group in sorted((-pages).argsort(kind="stable")[:most].tolist()):
                scopes.append(scope := self.within(division.group == group))
                scope.group = group
                scope.belief = Belief(division.lines, division.mean[group], division.covariance[group])
        return scopes

    def within(self, contexts: Flags) -> "Scope":
        scope = Scope(self.found, self.sets, self.progress)
        scope.contexts, scope._arms = contexts, self._arms
        return scope

    @cached_property
    def shown(self) -> Floats:
        """By day and line."""
        strata = self.found.strata
        if self.contexts.all():
            return strata.shown
        return strata.by_line(strata.cell_pages, strata.day, len(strata.days), self.contexts[strata.contexts[1]])

    @cached_property
    def drawn(self) -> Floats:
        """By line, its pages in all contexts, less those on which it was sure to be."""
        strata = self.found.strata
        return sum_by(strata.cell_line, strata.cell_pages * (strata.cell_draw < Draw.CERTAIN), strata.dim)

    @cached_property
    def tried_on(self) -> Ints:
        """For each line, the first day by which it had been tried. One past the last if it has not."""
        days: Ints = (self.shown.cumsum(axis=0) < PRIORS.tried_windows).sum(axis=0)
        return days

    def tried(self, lines: Ints) -> Ints:
        lines = lines[self.tried_on[lines] < len(self.shown)]
        return lines if self.group is None else lines[np.isin(lines, self.belief.lines)]

    def looks(self, one: Ints, other: Ints, first_day: int = 0, uncut: bool = False) -> Looks:
        """Each of `one` against the line in the same place of `other`. All are of one slot."""
        found, lineup = self.found, self.found.lineup
        eligible = self.sets.codes_for(lineup.slot == lineup.slot[one[0]])[found.strata.eligible]
        if (key := (eligible.tobytes(), uncut)) not in self._arms:
            evidence, picks = found.evidence.uncut() if uncut else found.evidence, np.append(lineup.picks, 1.0)
            self._arms[key] = arms_of(evidence, found.scale, picks[lineup.slot], eligible)
        arms = self._arms[key]
        return Looks.of(arms.only(self.contexts[arms.context] & (arms.day >= first_day)), one, other)

    def proofs(self, looks: Looks, one: Ints, other: Ints, needed: float) -> tuple[Flags, Flags]:
        """By look and pair, whether it proves the lead; and whether the two had run side by side for a week by then."""
        days, first = self.found.strata.days, (self.shown > 0).argmax(axis=0)
        has_week = self.progress.has_week(days[looks.days], days[np.maximum(first[one], first[other])])
        return looks.reaches(needed, bool(self.progress.is_over(days[looks.days])[-1])), has_week

    @cached_property
    def regression(self) -> Belief:
        """Least squares, which allows for the other lines of each page."""
        likelihood, memory = self.found.likelihood, self.found.memory
        covariance = inverse(plus_diagonal(likelihood.pooled_xx(memory), PRIORS.flat * PRIORS.usual_precision))
        return Belief(np.arange(len(covariance)), covariance @ (memory @ likelihood.xr.sum(axis=1)), covariance)


class Comparison:
    """Each of `ahead` against each of `behind`, since the start or else since the lines' effects last changed."""

    def __init__(self, scope: Scope, ahead: Ints, behind: Ints, needed: float) -> None:
        self.scope, self.ahead, self.behind = scope, ahead, behind
        self.one, self.other = ahead.repeat(len(behind)), np.tile(behind, len(ahead))
        found, never = scope.found, len(scope.shown)
        self.changed = int((found.memory < PRIORS.forgotten).sum())
        """The first epoch after a change in the lines' effects, or 0."""
        # By pair, the first day on which it was proved; and also after a week; and also allowing for losses.
        self._proved_on = np.full((3, len(self.one)), never)
        for epoch in sorted({0, self.changed}):
            # A change could have been found at any epoch, so a proof from there on needs as many times the evidence.
            self.needed = needed * len(found.memory) if epoch else needed
            self._first_day = int(found.likelihood.epoch.searchsorted(epoch))
            self.looks = looks = scope.looks(self.one, self.other, self._first_day)
            proves, has_week = scope.proofs(looks, self.one, self.other, self.needed)
            after_week, self.has_week = proves & has_week, bool(has_week[-1].all())
            confirmed = np.logical_or.accumulate(after_week) & (looks.outlasts_losses | (not self._has_zeros))
            days = np.where([proves, after_week, confirmed], looks.days[:, None], never).min(axis=1)
            self._proved_on = np.minimum(self._proved_on, days)

    def beaten_on(self, rigour: int) -> Ints:
        """For each of `behind`, the first day by which all of `ahead` had beaten it. One past the last if none.

        With a `rigour` of 1, only looks after a whole week count. With 2, the lead must also outlast any losses.
        """
        days: Ints = self.by_rival(self._proved_on[rigour]).max(axis=0)
        return days

    def by_rival(self, by_pair: NDArray[Any]) -> NDArray[Any]:
        """A row for each of `ahead`."""
        return by_pair.reshape(len(self.ahead), -1)

    @cached_property
    def uncut(self) -> Looks:
        """With outliers at their full size."""
        has_outliers = self.scope.found.evidence.outliers
        return self.scope.looks(self.one, self.other, self._first_day, uncut=True) if has_outliers else self.looks

    @property
    def reversed_by_outliers(self) -> Flags:
        flags: Flags = (self.looks.score[-1] > 0) & (self.uncut.score[-1] <= 0)
        return flags

    @cached_property
    def fading(self) -> tuple[Flags, Flags]:
        """By pair: whether the later half of the evidence has clearly less of a lead, and whether it has none left."""
        looks, pairs = self.looks, np.arange(len(self.one))
        middle, days = (looks.worth < looks.worth[-1] / 2).sum(axis=0), self.scope.found.strata.days[looks.days]
        # Each half has a whole week, so that weekends are not taken for a trend.
        middle = np.minimum(np.maximum(middle, days.searchsorted(days[0] + WEEK - 1)), len(days) - 1)
        worth, score, noise = (
            np.array([x[middle, pairs], x[-1] - x[middle, pairs]]) for x in (looks.worth, looks.score, looks.noise)
        )
        (early, late), variance = ratio(score, worth), ratio(noise, worth**2)
        fades = (early - late > PRIORS.clear_lead * np.sqrt(variance.sum(axis=0))) & (late < early / 2) & (early > 0)
        fades &= (days[-1] - days[middle] >= WEEK) & (worth > 0).all(axis=0)
        return fades, fades & (late < PRIORS.hold * np.sqrt(variance[1]))

    @property
    def rests_on_some_weekdays(self) -> Flags:
        """By pair, whether the lead is gone once each day of the week counts by its traffic."""
        looks, strata = self.looks, self.scope.found.strata
        weekday = np.equal.outer(np.arange(WEEK), strata.days[looks.days] % WEEK)
        worth, score, noise = (weekday @ np.diff(x, axis=0, prepend=0) for x in (looks.worth, looks.score, looks.noise))
        traffic = weekday @ strata.pages_by_day[looks.days]
        variance = 1 / (ratio(worth**2, noise) + 1 / PRIOR_VARIANCE)
        lead = traffic @ (variance * ratio(score * worth, noise))
        flags: Flags = lead < PRIORS.hold * np.sqrt(traffic**2 @ variance)
        return flags

    @cached_property
    def tangled(self) -> tuple[Flags, Flags]:
        """By pair: whether the other lines of their pages could be the cause of the lead, and whether of any lead.

        The draw balances those lines between two rivals, but not within a slot that has several places, and history
        need not have been drawn at all. There least squares must confirm the lead.
        """
        found, precision = self.scope.found, self.looks.precision[-1]
        if not found.strata.has_pairs or precision.max() < PRIORS.usual_precision / 2:
            return np.zeros(len(precision), bool), np.zeros(len(precision), bool)
        gap, sd = (each.ravel() for each in self.scope.regression.gaps(self.ahead, self.behind))
        strata, known = found.strata, found.precision
        is_history = 2 * strata.cell_pages @ (strata.cell_draw == Draw.UNLOGGED) > strata.cell_pages.sum()
        is_inflated = sd**2 * ratio(known[self.one] * known[self.other], known[self.one] + known[self.other]) > 2
        share_pages = found.lineup.picks[found.lineup.slot[self.one[0]]] > 1
        may_be = is_inflated | is_history | share_pages
        # Where rivals share pages the proof can be biased, so the regression's likelihood ratio must suffice too.
        clear = max(PRIORS.clear_lead, np.sqrt(2 * np.log(self.needed)) * share_pages)
        unknown = sd**-2 < 2 * PRIORS.flat * PRIORS.usual_precision
        return may_be & (gap < clear * sd) & (self.scope.group is None), unknown

    @cached_property
    def _has_zeros(self) -> bool:
        """Lost pages are taken to have earned nothing only where many do."""
        evidence = self.scope.found.evidence
        return bool(evidence.total_pages @ (evidence.total_sign == 0) >= PRIORS.bounces * evidence.total_pages.sum())


class Claim(NamedTuple):
    """That some lines are better than some others. Their lead has been proved, but for any `objection`."""

    comparison: Comparison
    beaten: Flags
    """For each of the others. The rest joined after the proof."""
    objection: Reason | None


def claim_of(comparison: Comparison, chance: float) -> Claim | None:
    """If at some look the lines had beaten all others that were tried by then. `chance` is the model's."""
    scope, never = comparison.scope, len(comparison.scope.shown)
    tried_on = scope.tried_on[comparison.behind]
    order = tried_on.argsort(kind="stable")
    older = int((tried_on <= max(scope.tried_on[comparison.ahead].max(), tried_on.min())).sum())

    def is_proved(rigour: int) -> bool:
        all_beaten_on = np.maximum.accumulate(comparison.beaten_on(rigour)[order])
        return bool((all_beaten_on < np.append(tried_on[order][1:], never))[older - 1 :].any())

    if not is_proved(0):
        return None
    beaten = comparison.beaten_on(0) < never

    def for_any_beaten(by_pair: Flags) -> bool:
        return bool(comparison.by_rival(by_pair)[:, beaten].any())

    objections: dict[Reason, bool] = {
        "uncompared": for_any_beaten(comparison.tangled[0]),
        "week": not is_proved(1) or for_any_beaten(comparison.rests_on_some_weekdays),
        "outliers": for_any_beaten(comparison.reversed_by_outliers),
        "maybe_lost": not is_proved(2),
        "fading": for_any_beaten(comparison.fading[1]),
        "doubted": chance < PRIORS.undoubted,
    }
    return Claim(comparison, beaten, next((reason for reason, holds in objections.items() if holds), None))


@dataclass
class Contest:
    """The tried lines of one set of rivals, in one scope."""

    scope: Scope
    lines: Ints
    pick: int
    needed: float

    @cached_property
    def leaders(self) -> Ints:
        return self.scope.belief.leaders(self.lines, self.pick)

    @cached_property
    def rest(self) -> Ints:
        return np.delete(self.lines, self.lines.searchsorted(self.leaders))

    @cached_property
    def chance(self) -> float:
        return self.chance_of(self.leaders, self.rest)

    def chance_of(self, ahead: Ints, behind: Ints) -> float:
        """That each of some of the lines is better than each of some others."""
        draws, at = self.scope.belief.draws(self.lines), self.lines.searchsorted
        return float((draws[at(ahead)].min(axis=0) > draws[at(behind)].max(axis=0)).mean())

    @cached_property
    def comparison(self) -> Comparison:
        """The leaders against the rest, or against the closest of them."""
        rest = self.rest
        if len(rest) > _CLOSEST_RIVALS and self.chance < PRIORS.proof_chances[0]:
            gap, sd = self.scope.belief.gaps(self.leaders, rest)
            rest = np.sort(rest[(gap / sd).min(axis=0).round(9).argsort(kind="stable")[:_CLOSEST_RIVALS]])
        return Comparison(self.scope, self.leaders, rest, self.needed)

    @cached_property
    def best(self) -> Claim | None:
        return claim_of(self.comparison, self.chance) if len(self.comparison.behind) == len(self.rest) else None

    def against_control(self, lines: Ints) -> Comparison | None:
        """Any rival could have been picked to face any of its lines, so the pairs share the chance of a false claim."""
        control = self.scope.found.lineup.control
        ahead, behind = lines[~control[lines]], np.setdiff1d(self.lines[control[self.lines]], lines)
        if not (len(ahead) and len(behind)):
            return None
        return Comparison(self.scope, ahead, behind, self.needed * self.pick * int((~control[self.lines]).sum()))

    @cached_property
    def leaders_against_control(self) -> Comparison | None:
        return self.against_control(self.leaders)

    @cached_property
    def better(self) -> tuple[Ints, Claim] | None:
        """The leaders, or else the control with one line replaced, with a claim that nothing speaks against."""
        belief, control, claims = self.scope.belief, self.scope.found.lineup.control, []
        candidates, page = [(self.leaders, self.leaders_against_control)], self.lines[control[self.lines]]
        if self.leaders_against_control and len(page) == self.pick:
            others = self.lines[~control[self.lines]] if self.pick > 1 else self.rest[~control[self.rest]]
            others = others[np.argsort(-belief.mean[belief.lines.searchsorted(others)].round(9), kind="stable")]
            if every := self.against_control(others[: _CLOSEST_RIVALS // self.pick]):
                for at in np.flatnonzero(every.looks.reaches(every.needed, True).any(axis=0))[:1]:
                    lines = np.union1d(page[page != every.other[at]], every.one[at])
                    candidates.append((lines, self.against_control(lines)))
        for lines, comparison in candidates:
            if comparison and (claim := claim_of(comparison, self.chance_of(comparison.ahead, comparison.behind))):
                claims.append((lines, claim))
        return min(claims, key=lambda each: each[1].objection is not None, default=None)


def contest(scope: Scope, rivals: Ints, pick: int, needed: float) -> Contest | None:
    """None if too few of the lines are tried."""
    return Contest(scope, tried, pick, needed) if len(tried := scope.tried(rivals)) > pick else None
