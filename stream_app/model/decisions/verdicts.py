"""What can be said of each slot. docs/how-it-works/methods.md gives the rules in words."""

from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Floats, Ints, sum_by
from stream_app.model.decisions.contests import Contest, Trial, contest
from stream_app.model.decisions.floors import least_shares, needs_of
from stream_app.model.inference.estimate import Estimate
from stream_app.model.inference.lineup import Effects, Lineup, contrast_variance
from stream_app.model.priors import PRIORS, Z_90
from stream_app.snapshots import LineEarly, Verdict, Winners

_MOST_GROUPS = 16
# Contexts get contests of their own once they are more likely to differ than not.
_CONTEXTS_DIFFER = 0.5
# Lines were never compared if the comparison is worth under so many pages, where theirs should make it worth so many.
_WORTHLESS, _AMPLE = 5, 100


class Guardrail(NamedTuple):
    trial: Trial
    higher_is_better: bool


class Judgement(NamedTuple):
    verdicts: list[Verdict]
    least_share: Floats


def judge(
    found: Estimate,
    slots: list[str | None],
    guardrails: Mapping[str, Guardrail],
    window_days: float,
    steered: Effects | None,
) -> Judgement:
    """The slots share the chance of a false verdict, so each needs more proof where there are several."""
    lineup, whole = found.lineup, Trial(found)
    needed = PRIORS.proof * max(1, sum(len(lineup.rivals(at)) > pick for at, pick in enumerate(lineup.picks)))
    groups = _group_trials(found, whole)
    verdicts, least_share = [], np.zeros(len(lineup.ids))
    for at, (name, pick) in enumerate(zip(slots, lineup.picks, strict=True)):
        lines = lineup.rivals(at)
        tried = whole.tried(lines)
        verdict = Verdict(slot=name, status="too_early", lines=lineup.names(tried))
        verdict.untried = lineup.names(lines[~whole.is_tried[lines]])
        verdicts.append(verdict)
        if not (overall := contest(whole, lines, pick, needed)):
            verdict.reason = "no_rival" if len(lines) <= pick else None
            continue
        local = [each for trial in groups if (each := contest(trial, lines, pick, needed * len(groups)))]
        is_split = any(_dissents(each, overall.leaders) for each in local)
        _decide(verdict, overall, local, is_split, tried)

        contests = local if is_split or verdict.groups else [overall]
        needs = [needs_of(each, window_days, steered) for each in contests]
        least_share = np.maximum(least_share, least_shares(contests, needs))
        if verdict.status in ("too_early", "leaning") and verdict.reason is None:
            verdict.days_left = needs[0].days_left
        if verdict.status in ("best", "by_context"):
            winners = overall.leaders if verdict.status == "best" else np.unique([x.leaders for x in local if x.proved])
            pins = lines[lineup.pinned[lines]]
            if len(np.union1d(pins, overall.leaders)) > pick or len(pins) == pick:
                verdict.kept_off = lineup.names(np.setdiff1d(winners, pins))
        verdict.harms = [
            name for name, each in guardrails.items() if _harms(each, overall.leaders, lines, needed * len(guardrails))
        ]
    return Judgement(verdicts, least_share)


def lean_on_early_signs(verdicts: list[Verdict], lineup: Lineup, early: Sequence[LineEarly]) -> None:
    """A slot that is too early by its rewards leans if the signs set its leaders well apart from the next line."""
    for at, (verdict, pick) in enumerate(zip(verdicts, lineup.picks, strict=True)):
        lines = sorted(lineup.rivals(at).tolist(), key=lambda line: -early[line].weight)
        if verdict.status == "too_early" and verdict.reason is None and len(lines) > pick:
            last, first = early[lines[pick - 1]], early[lines[pick]]
            sd = sum(each.interval[1] - each.interval[0] for each in (last, first)) / (2 * Z_90)
            if last.weight - first.weight > PRIORS.hold * sd:
                leaders = lineup.names(np.array(lines[:pick]))
                if leaders != verdict.lines:
                    verdict.lines, verdict.chance, verdict.days_left = leaders, None, None
                verdict.status, verdict.reason = "leaning", "early"


def _decide(verdict: Verdict, overall: Contest, local: list[Contest], is_split: bool, tried: Ints) -> None:
    found, rest = overall.trial.found, overall.rest
    names = found.lineup.names
    verdict.lines, verdict.chance = names(overall.leaders), overall.chance

    proved = [each for each in local if each.proved and not each.rests_on_cuts]
    if len({tuple(each.leaders) for each in proved}) > 1:
        verdict.status = "by_context"
        verdict.groups = [Winners(found.context_of(each.trial.group or 0), names(each.leaders)) for each in proved]
    elif overall.proved and (overall.rests_on_cuts or is_split):
        verdict.status, verdict.reason = "leaning", "outliers" if overall.rests_on_cuts else "context"
    elif overall.proved:
        verdict.status, verdict.challengers = "best", names(np.setdiff1d(rest, overall.beaten))
    elif is_split:
        verdict.reason = "context"
    elif _are_uncompared(overall):
        verdict.reason = "uncompared"
    elif _are_alike(found, overall, tried):
        verdict.status = "equal"
    elif overall.chance >= PRIORS.leaning:
        verdict.status = "leaning"


def _group_trials(found: Estimate, whole: Trial) -> list[Trial]:
    """Of the busiest groups."""
    if not (division := found.division) or division.chance < _CONTEXTS_DIFFER:
        return []
    pages = sum_by(found.group_of_rows(division), found.strata.pages)
    return [Trial(found, group, whole) for group in sorted((-pages).argsort(kind="stable")[:_MOST_GROUPS].tolist())]


def _dissents(local: Contest, leaders: Ints) -> bool:
    """Whether this group likely does better with other lines than these."""
    belief = local.trial.belief
    own, others = (
        np.setdiff1d(local.leaders, leaders),
        np.intersect1d(np.setdiff1d(leaders, local.leaders), belief.lines),
    )
    gap, sd = belief.gaps(own, others)
    differ = division.chance if (division := local.trial.found.division) else 0
    return differ * NormalDist().cdf((gap / sd).max(initial=-np.inf)) > PRIORS.dissent


def _are_uncompared(overall: Contest) -> bool:
    """They ran at different times, for different visitors, or always beside the same lines. Waiting will not help."""
    comparison, shown = overall.comparison, overall.trial.shown.sum(axis=0)
    ahead, behind = shown[comparison.ahead].min(), shown[comparison.behind].max()
    is_ample = ahead * behind / (ahead + behind) >= _AMPLE
    return bool(is_ample and not overall.trial.changed and comparison.looks.precision[-1].max() < _WORTHLESS)


def _are_alike(found: Estimate, overall: Contest, tried: Ints) -> bool:
    """Each lies surely near the mean of them all. No cut reward may hide a difference."""
    even, belief = np.full(len(tried), 1 / len(tried)), found.belief
    mean, covariance = belief.mean[tried], belief.covariance[tried[:, None], tried]
    sd = np.sqrt(contrast_variance(covariance, even[:, None], np.zeros_like(tried)))
    near = PRIORS.alike * min(abs(found.evidence.moments(found.strata.fade[found.strata.day])[1]) / found.scale, 2)
    uncut = overall.comparison.uncut.difference[-1]
    return bool((abs(mean - mean.mean()) + Z_90 * sd).max() < near and abs(uncut).max() < 2 * near)


def _harms(guardrail: Guardrail, leaders: Ints, lines: Ints, needed: float) -> bool:
    """Whether a leader is surely worse than a line of the control page, or with none than half of its rivals."""
    trial, control = guardrail.trial, guardrail.trial.found.lineup.control
    others = trial.tried(np.setdiff1d(lines[control[lines]] if control.any() else lines, leaders))
    for leader in trial.tried(leaders[~control[leaders]])[:, None] if len(others) else ():
        worse = []
        for other in others[:, None]:
            ahead, behind = (other, leader) if guardrail.higher_is_better else (leader, other)
            gap, sd = trial.belief.gaps(ahead, behind)
            holds = gap.item() > -PRIORS.hold * sd.item()
            worse.append(
                holds and trial.compare(ahead, behind, needed * len(leaders)).proved_at[0] < len(trial.periods)
            )
        if any(worse) if control.any() else 2 * sum(worse) >= len(worse):
            return True
    return False
