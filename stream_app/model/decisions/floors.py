"""The least shares of traffic that rivals need: for a verdict to come, and for a line that improves to be noticed.

Sampling for reward alone starves a rival long before it is proved worse. What is given here is paid for in reward.
"""

from typing import NamedTuple

import numpy as np

from stream_app.arrays import Floats, ratio
from stream_app.model.decisions.contests import Contest
from stream_app.model.inference.lineup import Effects
from stream_app.model.priors import PRIORS

_RECENT_PERIODS = 7
_MOST_DAYS_LEFT = 730
# A rival with a reward that was cut gets traffic until it has had this many times the pages, in case more come.
_PATIENCE = 10


class Needs(NamedTuple):
    """By line."""

    for_proof: Floats
    for_comeback: Floats
    days_left: int | None


def needs_of(contest: Contest, window_days: float, steered: Effects | None) -> Needs:
    """`steered` is what early signs make of the lines, in units of the scale. It tells better what is within reach."""
    trial, comparison, rest = contest.trial, contest.comparison, contest.comparison.behind
    looks, days = comparison.looks, trial.found.strata.days[trial.periods]
    daily, pick = _daily_pages(contest), len(contest.leaders)
    traffic = max((daily[contest.rest].sum() + daily[contest.leaders].sum()) / pick, 1)

    gap, sd = (each.ravel() for each in trial.belief.gaps(contest.leaders, rest))
    pages_a_precision = np.where(looks.precision[-1] > 0, ratio(looks.pages[-1], looks.precision[-1]), np.inf)

    def missing_pages(gap: Floats, needed: float) -> Floats:
        lacking = ~comparison.settled & ~looks.is_proved(needed)
        by_pair = np.where(lacking, looks.missing_precision(gap, needed) * pages_a_precision, 0)
        pages: Floats = comparison.by_rival(by_pair).max(axis=0)
        return pages

    aim = max(2 * window_days, min(PRIORS.proof_days, (days[-1] - days[0]) / 2), 1)

    def proof_shares(gap: Floats, sd: Floats) -> tuple[Floats, Floats]:
        """By rival: its share if all are proved worse together, and the most that it has a use for."""
        # A rival that was unlucky must not be given up on, so the lead is taken to be somewhat more than it seems.
        missing = missing_pages(gap.clip(0) + sd / 2, comparison.needed * PRIORS.proof_margin) / traffic
        if not np.isfinite(takes := missing.sum() / (PRIORS.proof_share * pick)):
            return np.zeros(len(rest)), np.zeros(len(rest))
        effort = min(1, PRIORS.reach_days / max(takes, 1)) ** 3 * np.interp(
            contest.chance, PRIORS.proof_chances, (0, 1)
        )
        return effort * missing / max(aim, takes), (missing / aim).clip(max=PRIORS.proof_share)

    # `days_left` is part of the verdict, so it rests on the rewards alone.
    lead, (by_rewards, most) = gap, proof_shares(gap, sd)
    together, company = by_rewards, PRIORS.proof_share * _awaits_company(contest)
    if steered and trial.group is None:
        lead = np.subtract.outer(steered.mean[contest.leaders], steered.mean[rest]).ravel()
        doubt = np.sqrt(np.add.outer(steered.variance[contest.leaders], steered.variance[rest])).ravel()
        together, most = proof_shares(lead, doubt)
    in_turn = _closest_first(together.sum(), most, comparison.by_rival(lead).min(axis=0))

    shown = trial.shown[:, contest.rest]
    age = ratio((days[-1] - days) @ shown, shown.sum(axis=0))
    for_proof, for_comeback = np.zeros((2, trial.shown.shape[1]))
    for_proof[rest] = np.maximum(in_turn, company)
    for_comeback[contest.rest] = PRIORS.comeback_share / len(age) * (age / PRIORS.comeback_days).clip(max=1) ** 2

    wanted = np.maximum(by_rewards, company).clip(max=PRIORS.proof_share)
    behind, ahead = np.maximum(daily[rest], wanted * traffic), daily[contest.leaders].min()
    worth = ratio(behind * ahead, behind + ahead).clip(1e-9)
    left = float((missing_pages(gap, comparison.needed) / worth).max())
    is_known = 0 < left <= _MOST_DAYS_LEFT and len(rest) == len(contest.rest)
    return Needs(for_proof, for_comeback, max(1, round(left)) if is_known else None)


def least_shares(contests: list[Contest], needs: list[Needs]) -> Floats:
    """By line, for one slot that has a contest in each of some groups of contexts."""
    for_proof = np.max([each.for_proof for each in needs], axis=0)
    for_proof *= min(1, PRIORS.proof_share * len(contests[0].leaders) / max(for_proof.sum(), 1e-9))
    shares: Floats = np.maximum(for_proof, np.max([each.for_comeback for each in needs], axis=0))
    # A comparison needs both sides, and early signs may be steering traffic away from the leaders.
    leaders = np.concatenate([each.leaders for each in contests])
    shares[leaders] = np.maximum(shares[leaders], for_proof.max())
    return shares


def _closest_first(budget: float, most: Floats, lead: Floats) -> Floats:
    """A verdict waits for all rivals, in whatever order. The closest cost the least to show, and may overturn it."""
    # Rounding must not choose between lines that have the same evidence.
    order = lead.round(9).argsort(kind="stable")
    shares = np.empty_like(most)
    shares[order] = np.diff(most[order].cumsum().clip(max=budget), prepend=0)
    return shares


def _daily_pages(contest: Contest) -> Floats:
    """By line, lately. The latest day is left out if it can be, since it is not over."""
    trial = contest.trial
    days = trial.found.strata.days[trial.periods][-_RECENT_PERIODS - 1 :]
    if len(days) == 1:
        shown: Floats = trial.shown[0]
        return shown
    # A gap between days counts for a week at most, so a stray date does not pass for a lull.
    daily: Floats = trial.shown[-len(days) : -1].sum(axis=0) / np.diff(days).clip(max=7).sum()
    return daily


def _awaits_company(contest: Contest) -> Floats:
    """1 for the rivals that would be ahead if outliers counted in full, until they have had their chance of more."""
    comparison = contest.comparison
    looks, uncut = comparison.looks, comparison.uncut
    cut_at = np.diff((uncut.difference - looks.difference) * looks.pages, axis=0, prepend=0).argmin(axis=0)
    pages_then = np.take_along_axis(looks.pages, cut_at[None], axis=0)[0]
    waiting = comparison.reversed_by_outliers & (looks.pages[-1] < _PATIENCE * pages_then)
    flags: Floats = comparison.by_rival(waiting).max(axis=0).astype(float)
    return flags
