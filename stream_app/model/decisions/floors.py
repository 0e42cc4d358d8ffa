"""The least shares that lines need, for a claim to be proved or an improvement noticed; and how long that takes.

Sampling for reward alone starves a rival long before it is proved worse. What is given here is paid for in reward, so a
pool that aims to earn spends only on claims that are within reach.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Floats, Ints, ratio
from stream_app.model.decisions.contests import Comparison, Contest
from stream_app.model.decisions.guardrails import Check
from stream_app.model.decisions.week import WEEK
from stream_app.model.inference.lineup import Effects
from stream_app.model.priors import PRIORS

_MOST_DAYS_LEFT = 730
_NORMAL = NormalDist()


class Plan(NamedTuple):
    """What one contest's traffic is spent on."""

    contest: Contest
    window_days: float
    to_decide: bool
    """Whether the pool aims at the soonest verdict, and not at earnings."""
    steered: Effects | None
    """What early signs make of the lines, in units of the scale. It tells better what is within reach."""
    rivals: Ints
    """The contest's lines, and those that are not tried yet."""

    def floors(self, checks: list[Check]) -> Floats:
        """By line."""
        contest, shares = self.contest, np.zeros(self.contest.scope.shown.shape[1])
        comparison, traffic = contest.comparison, self._daily().sum() / contest.pick
        effort = np.interp(contest.chance * self._outlasts_newcomers(), PRIORS.proof_chances, (0, 1))
        shares[comparison.behind] = np.maximum(self._for_proof(comparison, effort, traffic), _for_outliers(comparison))
        if control := contest.leaders_against_control:
            effort = np.interp(contest.chance_of(control.ahead, control.behind), PRIORS.better_chances, (0, 1))
            wanted = self._for_proof(control, effort, traffic)
            shares[control.behind], to_control = np.maximum(shares[control.behind], wanted), wanted.sum()
        # A proof that something speaks against needs more pages, however much it has.
        for claim in (contest.best, contest.better and contest.better[1]):
            if claim and claim.objection in ("week", "maybe_lost", "fading", "uncompared"):
                doubted = claim.comparison.behind[claim.beaten]
                shares[doubted] = np.maximum(shares[doubted], PRIORS.proof_share * contest.pick / len(doubted))
        for _, line, against, missing in checks if contest.chance >= PRIORS.proof_chances[0] or contest.better else ():
            days = missing / max(traffic, 1) / PRIORS.proof_share
            share = PRIORS.proof_share * min(1, PRIORS.settling_days / max(days, 1)) ** 3 * (missing > 0)
            shares[[line, against]] = np.maximum(shares[[line, against]], share)
        shares[contest.rest] *= min(1, PRIORS.proof_share * contest.pick / max(shares[contest.rest].sum(), 1e-9))
        # A comparison needs both sides, and early signs may be steering traffic away from the leaders.
        shares[contest.leaders] = shares.max()
        if control and len(control.ahead) < contest.pick:
            # All leaders make room alike. Else only the control's would, and its rival could never be missed.
            even = (1 - shares[contest.rest].sum() / contest.pick) * min(1, 4 * to_control / PRIORS.proof_share)
            shares[contest.leaders] = np.maximum(shares[contest.leaders], even)
        shares[contest.rest] = np.maximum(shares[contest.rest], self._for_comeback())
        return np.maximum(shares, self._for_decision(checks, traffic)) if self.to_decide else shares

    def days_to_prove(self, comparison: Comparison) -> int | None:
        """If the lead is as it seems, and the rivals get the traffic that they may. None if that is years."""
        gap, sd = (each.ravel() for each in self._gaps(comparison))
        # The median of the lead, given that there is one.
        above = [_NORMAL.inv_cdf(min((1 + _NORMAL.cdf(-z)) / 2, 1 - 1e-9)) for z in (gap / sd).tolist()]
        missing = _missing_pages(comparison, gap + sd * above, comparison.needed)
        return self.days_to_gather(missing, comparison.behind)

    def days_to_gather(self, missing: Floats, lines: Ints) -> int | None:
        """So many pages' worth of comparing each of these lines with the leaders, and at least a week of windows."""
        if not np.isfinite(missing).all():
            return None
        daily, pick = self._daily(), self.contest.pick
        traffic = max(daily.sum() / pick, 1)
        budget = pick * (1 - 1 / (1 + len(lines) ** 0.5) if self.to_decide else PRIORS.proof_share)
        shares = np.maximum(daily[lines] / traffic, np.minimum(budget * ratio(missing, missing.sum()), 0.5))
        ahead = max(1 - shares.sum() / pick, 1 / len(self.contest.lines))
        days = self.contest.scope.found.strata.days
        left = max(ratio(missing, traffic * ratio(shares * ahead, shares + ahead)).max(), WEEK - 1 - days[-1] + days[0])
        return max(1, round(float(left))) if left <= _MOST_DAYS_LEFT else None

    def _gaps(self, comparison: Comparison) -> tuple[Floats, Floats]:
        known = self.steered if self.steered and comparison.scope.group is None else comparison.scope.belief
        return known.gaps(comparison.ahead, comparison.behind)

    def _outlasts_newcomers(self) -> float:
        """The chance that the leaders beat the best untried line. If not, a proof against the others is soon idle."""
        if not self.steered:
            return 1
        gap, sd = self.steered.gaps(self.contest.leaders, np.setdiff1d(self.rivals, self.contest.lines))
        return _NORMAL.cdf((gap / sd).min(initial=np.inf))

    def _for_proof(self, comparison: Comparison, effort: float, traffic: float) -> Floats:
        """For each line behind. A verdict waits for all of them, so the closest, who cost least to show, come first."""
        (gap, sd), ahead, behind = self._gaps(comparison), comparison.ahead, comparison.behind
        # A rival that was unlucky must not be given up on, so reach is judged by a lead somewhat more than it seems.
        at_best, missing = (
            _missing_pages(comparison, each.ravel(), comparison.needed * PRIORS.proof_margin) / max(traffic, 1)
            for each in (gap.clip(0) + sd / 2, np.maximum(gap, sd / 2))
        )
        if not np.isfinite(missing).all():
            return np.zeros(len(behind))
        days, most = comparison.scope.found.strata.days, PRIORS.proof_share * len(ahead)
        aim = max(2 * self.window_days, min(PRIORS.proof_days, (days[-1] - days[0]) / 2), 1)
        reach = min(1, PRIORS.reach_days / max(at_best.sum() / most, 1)) ** 3
        budget = effort * reach * min(missing.sum() / aim, most)
        # Rounding must not choose between lines that have the same evidence.
        order, shares = gap.min(axis=0).round(9).argsort(kind="stable"), np.empty(len(behind))
        shares[order] = np.diff(
            (missing / aim).clip(max=PRIORS.proof_share)[order].cumsum().clip(max=budget), prepend=0
        )
        return shares

    def _for_comeback(self) -> Floats:
        scope = self.contest.scope
        days, shown = scope.found.strata.days, scope.shown[:, self.contest.rest]
        age = ratio((days[-1] - days) @ shown, shown.sum(axis=0))
        shares: Floats = PRIORS.comeback_share / len(age) * (age / PRIORS.comeback_days).clip(max=1) ** 2
        return shares

    def _for_decision(self, checks: list[Check], traffic: float) -> Floats:
        """The leader against m unbeaten rivals is measured best with √m times the share of each (Dunnett, 1955)."""
        contest, shares = self.contest, np.zeros(self.contest.scope.shown.shape[1])
        shares[contest.rest] = 1
        shares[contest.comparison.behind[contest.comparison.beaten_on(2) < len(contest.scope.shown)]] = 0
        # Four visitors of an even split make one page's worth.
        shares[[each.against for each in checks if 0 < 4 * each.missing <= traffic * PRIORS.settling_days]] = 1
        if rivals := shares.sum():
            shares[contest.leaders] = max(1, (rivals / contest.pick) ** 0.5)
        return np.minimum(contest.pick * ratio(shares, shares.sum()), 1)

    def _daily(self) -> Floats:
        """Each rival's pages a day, lately. The latest day is left out if it can be, since it is not over."""
        scope, daily = self.contest.scope, np.zeros(self.contest.scope.shown.shape[1])
        days, shown = scope.found.strata.days[-WEEK - 1 :], scope.shown[-WEEK - 1 :, self.contest.lines]
        # A gap between days counts for a week at most, so a stray date does not pass for a lull.
        daily[self.contest.lines] = (
            shown[:-1].sum(axis=0) / np.diff(days).clip(max=WEEK).sum() if len(days) > 1 else shown[0]
        )
        return daily


def _missing_pages(comparison: Comparison, gap: Floats, needed: float) -> Floats:
    """For each line behind, in pages' worth."""
    missing = comparison.by_rival(comparison.looks.missing_precision(gap, needed)).max(axis=0)
    pages: Floats = missing / comparison.scope.found.likelihood.precision
    return pages


def _for_outliers(comparison: Comparison) -> Floats:
    """A rival that would be ahead if its outlier counted in full gets its chance of another."""
    looks, uncut = comparison.looks, comparison.uncut
    cut_at = np.diff(uncut.score - looks.score, axis=0, prepend=0).argmin(axis=0)
    worth_then = np.take_along_axis(looks.worth, cut_at[None], axis=0)[0]
    waiting = comparison.reversed_by_outliers & (looks.worth[-1] < PRIORS.patience * worth_then)
    shares: Floats = PRIORS.proof_share * comparison.by_rival(waiting).max(axis=0)
    return shares
