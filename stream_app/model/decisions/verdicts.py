"""What can be said of each set of rivals. The first of the `RULES` that applies gives the status."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from stream_app.arrays import Flags, Floats, Ints
from stream_app.model.decisions.contests import Claim, Comparison, Contest, Scope, contest
from stream_app.model.decisions.floors import Plan
from stream_app.model.decisions.guardrails import Check, Watched, check, worst
from stream_app.model.decisions.losses import Faults, Logging
from stream_app.model.decisions.proof import PRIOR_VARIANCE
from stream_app.model.inference.lineup import Effects, Lineup, contrast_variance
from stream_app.model.priors import PRIORS, Z_90
from stream_app.snapshots import Guardrail, Line, Proof, Reason, Status, Verdict, Winners

_MOST_GROUPS = 16

# docs/reference/snapshots.md has the same table in words.
RULES: list[tuple[Status, Reason | None, Callable[["Case"], object]]] = [
    ("too_early", "no_rival", lambda case: 0 < len(case.rivals) <= case.pick),
    ("too_early", "cached", lambda case: case.faults.is_cached),
    ("too_early", "lost_impressions", lambda case: case.faults.losses),
    ("too_early", "propensities", lambda case: case.faults.is_impossible),
    ("too_early", "plain", lambda case: case.pool.is_plain),
    ("too_early", "uncompared", lambda case: case.were_never_compared),
    ("by_context", None, lambda case: len({tuple(each.leaders) for each in case.local_winners}) > 1),
    ("leaning", "context", lambda case: case.is_split and case.claim),
    ("too_early", "context", lambda case: case.is_split),
    ("best", None, lambda case: case.best and not case.best.objection),
    ("better", None, lambda case: case.better and not case.better[1].objection),
    ("leaning", "uncompared", lambda case: case.objection == "uncompared"),
    ("leaning", "week", lambda case: case.objection == "week"),
    ("leaning", "outliers", lambda case: case.objection == "outliers"),
    ("leaning", "maybe_lost", lambda case: case.objection == "maybe_lost"),
    ("leaning", "fading", lambda case: case.objection == "fading"),
    ("leaning", "doubted", lambda case: case.objection == "doubted"),
    ("equal", None, lambda case: case.chance < PRIORS.likely and case.are_alike),
    ("leaning", None, lambda case: case.chance >= PRIORS.leaning),
    ("leaning", "early", lambda case: case.early_leaders is not None),
    ("too_early", None, lambda case: True),
]


@dataclass
class Pool:
    """What all of a pool's verdicts rest on."""

    lineup: Lineup
    lines: Sequence[Line]
    """With their weights, and what early signs say of them."""
    slot_names: Sequence[str | None]
    rivals: Sequence[tuple[int, Ints]]
    """Each set of them, with its slot."""
    logging: Logging
    whole: Scope | None
    """None until rewards have varied, and in the plain model."""
    guardrails: Sequence[Watched]
    steered: Effects | None
    is_new: Flags
    """By line, whether it is in its first week."""
    window_days: float
    is_plain: bool
    to_decide: bool

    @cached_property
    def groups(self) -> list[Scope]:
        return self.whole.groups(_MOST_GROUPS) if self.whole else []

    @cached_property
    def needed(self) -> float:
        """The contests share the chance of a false verdict, so each needs more proof where there are several."""
        return PRIORS.proof * max(1, sum(len(own) > self.lineup.picks[slot] for slot, own in self.rivals))


class Case:
    """What is known of one set of rivals."""

    pool: Pool
    rivals: Ints
    pick: int
    chance: float

    def __init__(self, pool: Pool, slot: int, rivals: Ints) -> None:
        self.pool, self.slot, self.rivals, self.pick = pool, slot, rivals, pool.lineup.picks[slot]
        self.overall = contest(pool.whole, rivals, self.pick, pool.needed) if pool.whole else None
        self.chance = self.overall.chance if self.overall else 0.0
        self.status, self.reason = next((status, reason) for status, reason, applies in RULES if applies(self))

    @cached_property
    def faults(self) -> Faults:
        return self.pool.logging.faults(self.rivals)

    @property
    def best(self) -> Claim | None:
        return self.overall.best if self.overall else None

    @property
    def better(self) -> tuple[Ints, Claim] | None:
        return self.overall.better if self.overall else None

    @property
    def claim(self) -> Claim | None:
        """The strongest that is proved, whatever speaks against it."""
        return self.best or (self.better[1] if self.better else None)

    @property
    def objection(self) -> Reason | None:
        return self.claim.objection if self.claim else None

    @cached_property
    def local(self) -> list[Contest]:
        """In each group of contexts."""
        groups = self.pool.groups if self.overall else []
        return [
            own for each in groups if (own := contest(each, self.rivals, self.pick, self.pool.needed * len(groups)))
        ]

    @cached_property
    def local_winners(self) -> list[Contest]:
        return [each for each in self.local if each.best and not each.best.objection]

    @cached_property
    def is_split(self) -> bool:
        """Some group of contexts likely does better with other lines than the leaders."""
        if not (self.overall and self.local and (division := self.overall.scope.found.division)):
            return False
        leaders, leads = self.overall.leaders, []
        for each in self.local:
            others = np.intersect1d(np.setdiff1d(leaders, each.leaders), each.scope.belief.lines)
            gap, sd = each.scope.belief.gaps(np.setdiff1d(each.leaders, leaders), others)
            leads.append((gap / sd).max(initial=-np.inf))
        return division.chance * NormalDist().cdf(max(leads)) > PRIORS.dissent

    @property
    def were_never_compared(self) -> bool:
        """They ran at different times, for different visitors, or always beside the same lines."""
        if not self.overall or (comparison := self.overall.comparison).changed:
            return False
        shown = self.overall.scope.drawn
        ahead, behind = shown[comparison.ahead].min(), shown[comparison.behind].max()
        worth, ample = comparison.looks.worth[-1].max(), ahead * behind >= PRIORS.ample_pages * max(ahead + behind, 1)
        return bool(ample and (worth < PRIORS.worthless_pages or comparison.tangled[1].all()))

    @property
    def are_alike(self) -> bool:
        """Each lies surely near the mean of them all, over a whole week. No cut reward may hide a difference."""
        if not self.overall:
            return False
        tried, found, comparison = self.overall.lines, self.overall.scope.found, self.overall.comparison
        mean, covariance = found.belief.mean[tried], found.belief.covariance[tried[:, None], tried]
        sd = np.sqrt(contrast_variance(covariance, np.full((len(tried), 1), 1 / len(tried)), 0 * tried))
        near = PRIORS.alike * min(abs(found.evidence.moments(found.strata.fade[found.strata.day])[1]) / found.scale, 2)
        is_near = (abs(mean - mean.mean()) + Z_90 * sd).max() < near
        return bool(is_near and abs(comparison.uncut.difference[-1]).max() < 2 * near and comparison.has_week)

    @cached_property
    def early_leaders(self) -> Ints | None:
        """Those that the signs set well apart from the next line."""
        early = {at: own for at in self.rivals.tolist() if (own := self.pool.lines[at].early)}
        if len(ranked := sorted(early, key=lambda at: -early[at].weight)) <= self.pick:
            return None
        last, first = early[ranked[self.pick - 1]], early[ranked[self.pick]]
        sd = sum(each.interval[1] - each.interval[0] for each in (last, first)) / (2 * Z_90)
        return np.sort(ranked[: self.pick]) if last.weight - first.weight > PRIORS.hold * sd else None

    # From here on, what follows from the status.

    @cached_property
    def named(self) -> Ints:
        """The winners, or else the leaders so far."""
        if self.reason in ("cached", "lost_impressions"):
            return self.rivals[:0]
        if self.reason == "early" and self.early_leaders is not None:
            return self.early_leaders
        if self.overall:
            return self.better[0] if self.better and self.status == "better" else self.overall.leaders
        lines = self.pool.lines
        tried = sorted((at for at in self.rivals.tolist() if lines[at].tried), key=lambda at: -lines[at].weight)
        is_ranked = self.pool.whole or any(lines[at].weight for at in tried)
        return np.sort(np.array(tried[: self.pick] if is_ranked else [], np.intp))

    @cached_property
    def checks(self) -> list[Check]:
        """Of each line that would be shipped: in all contexts, or in those that it wins."""
        if self.overall and self.status == "by_context":
            contexts = self.overall.scope.found.likelihood.contexts
            return self._checks_of([(each.leaders, contexts[each.scope.contexts]) for each in self.local])
        return self._checks_of([(self.named, None)])

    def _harms_of_others(self, tried: Ints) -> list[Guardrail]:
        """Lines that do not lead are served too. For each guardrail, the most shown one that is proved to harm it."""
        shares = np.array([self.pool.lines[at].share for at in tried.tolist()])
        busiest = tried[(-shares).argsort(kind="stable")[: int((shares >= PRIORS.served_share).sum())]]
        others = busiest[~np.isin(busiest, [each.line for each in self.checks])]
        checks = self._checks_of([(line, None) for line in others[:, None]])
        return list({x.guardrail.metric: x.guardrail for x in checks[::-1] if x.guardrail.status == "harmed"}.values())

    def _checks_of(self, served: Sequence[tuple[Ints, Ints | None]]) -> list[Check]:
        """Of these lines in these contexts, on each guardrail."""
        if not (self.overall and self.pool.guardrails):
            return []
        pool, tried, control, checks = self.pool, self.overall.lines, self.pool.lineup.control, []
        needed = pool.needed * len(pool.guardrails) * max(1, sum(len(lines) for lines, _ in served))
        for lines, contexts in served:
            others = np.setdiff1d(tried[control[tried]] if control[tried].any() else tried, lines)
            for line in lines[~control[lines]].tolist() if len(others) else ():
                checks += [check(each, pool.lineup.ids, line, others, needed, contexts) for each in pool.guardrails]
        return checks

    def least_shares(self) -> Floats:
        """By line. Lines that no longer meet get none for a proof, since it would not come."""
        shares = np.zeros(len(self.pool.lines))
        if self.overall and self.overall.scope.sets.still_meet(self.overall.lines):
            contests = self.local if self.is_split or self.status == "by_context" else [self.overall]
            shares = np.max([self._plan(each).floors(self.checks) for each in contests], axis=0)
        elif not self.overall and self.pool.to_decide and len(self.rivals) > self.pick:
            shares[self.rivals] = self.pick / len(self.rivals)
        if len(self.rivals) > self.pick and not self.pool.is_plain:
            new = self.rivals[self.pool.is_new[self.rivals]]
            shares[new] = np.maximum(shares[new], PRIORS.first_week_share * self.pick / len(self.rivals))
        return shares

    def verdict(self) -> Verdict:
        pool, rivals, names, overall = self.pool, self.rivals, self.pool.lineup.names, self.overall
        verdict = Verdict(
            slot=pool.slot_names[self.slot], status=self.status, reason=self.reason, lines=names(self.named)
        )
        verdict.untried = [pool.lines[at].id for at in rivals.tolist() if not pool.lines[at].tried]
        verdict.among = names(rivals) if sum(slot == self.slot for slot, _ in pool.rivals) > 1 else []
        verdict.losses = self.faults.losses if self.reason == "lost_impressions" else []
        if not (overall and len(self.named) and np.isin(self.named, overall.lines).all()):
            return verdict
        verdict.chance = overall.chance_of(self.named, np.setdiff1d(overall.lines, self.named))
        for each in pool.guardrails:
            if own := [check for check in self.checks if check.guardrail.metric == each.name]:
                verdict.guardrails.append(worst(own))
        verdict.harms = [each.metric for each in verdict.guardrails if each.status == "harmed"]
        verdict.unsettled = [each.metric for each in verdict.guardrails if each.status == "unsettled"]
        verdict.guardrails[:0] = self._harms_of_others(overall.lines)
        claim = self.better[1] if self.better and self.status == "better" else self.claim
        verdict.proof = _proof_of(claim.comparison if claim else overall.comparison)
        if self.status == "by_context":
            found = overall.scope.found
            verdict.groups = [
                Winners(found.context_of(x.scope.group or 0), names(x.leaders)) for x in self.local_winners
            ]
        elif self.status == "best" and self.best:
            verdict.challengers = names(self.best.comparison.behind[~self.best.beaten])
        if self.status in ("best", "better", "by_context"):
            verdict.kept_off = names(self._kept_off())
        if not self.reason and claim and claim.comparison.fading[0].any():
            verdict.reason = "fading"
        verdict.days_left = self._days_left(overall)
        return verdict

    def _plan(self, own: Contest) -> Plan:
        to_decide = self.pool.to_decide and self.status != "equal"
        return Plan(own, self.pool.window_days, to_decide, self.pool.steered, self.rivals)

    def _days_left(self, overall: Contest) -> int | None:
        plan = self._plan(overall)
        if self.status in ("best", "better", "by_context") and (unsettled := [x for x in self.checks if x.missing]):
            missing, lines = np.array([[each.missing, each.against] for each in unsettled]).T
            return plan.days_to_gather(missing, lines.astype(np.intp))
        if self.status in ("best", "by_context", "equal") or self.reason in ("uncompared", "propensities"):
            return None
        days, control = plan.days_to_prove(overall.comparison), overall.leaders_against_control
        return plan.days_to_prove(control) if days is None and control and self.status != "better" else days

    def _kept_off(self) -> Ints:
        """The winners that pinned lines leave no place for."""
        winners = np.unique([x.leaders for x in self.local_winners]) if self.status == "by_context" else self.named
        pins = self.rivals[self.pool.lineup.pinned[self.rivals]]
        is_full = len(np.union1d(pins, self.named)) > self.pick or len(pins) == self.pick
        return np.setdiff1d(winners, pins) if is_full else winners[:0]


def judge(pool: Pool) -> tuple[list[Verdict], Floats]:
    """A verdict for each set of rivals, and each line's least share."""
    cases = [Case(pool, *each) for each in pool.rivals]
    return [each.verdict() for each in cases], np.max([each.least_shares() for each in cases], axis=0)


def _proof_of(comparison: Comparison) -> Proof | None:
    """Of the pair that is furthest from a proof."""
    looks, found = comparison.looks, comparison.scope.found
    at = int(looks.log_ratio.max(axis=0).round(9).argmin())
    if not (precision := float(looks.precision[-1, at])):
        return None
    return Proof(
        line=found.lineup.ids[comparison.one[at]],
        against=found.lineup.ids[comparison.other[at]],
        difference=found.scale * float(looks.difference[-1, at]),
        standard_error=found.scale * precision**-0.5,
        prior_sd=found.scale * PRIOR_VARIANCE**0.5,
        ratio=float(np.exp(min(looks.log_ratio[-1, at], 100))),
        needed=comparison.needed,
    )
