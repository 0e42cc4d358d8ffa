"""Every number that the model assumes before it has seen data. Limits on its size stand where they apply.

Effects are in units of the reward's scale, which is half the mean distance of a reward from the mean. For rare
conversions that is their rate, so an effect of 0.18 is a line that converts 18% more than the others.
"""

import math
from dataclasses import dataclass

import numpy as np

from stream_app.arrays import Floats

# A normal variable lies within this many standard deviations 90% of the time.
Z_90 = 1.6448536269514722


@dataclass(frozen=True)
class Mixture:
    """A normal variable of mean 0, whose standard deviation is one of `sizes`."""

    sizes: tuple[float, ...]
    chances: tuple[float, ...]
    """Or their odds."""

    @classmethod
    def by_log_odds(cls, log_odds: dict[float, float]) -> "Mixture":
        """Of each size, against the likeliest."""
        return cls(tuple(log_odds), tuple(np.exp(list(log_odds.values())).tolist()))

    @property
    def variances(self) -> Floats:
        return np.square(self.sizes)

    @property
    def shares(self) -> Floats:
        shares: Floats = np.divide(self.chances, sum(self.chances))
        return shares

    def beside(self, size: float, log_odds: float) -> "Mixture":
        """With one more size, which comes first."""
        return Mixture((size, *self.sizes), (math.exp(log_odds), *self.chances))


_FIRST_SIGN = Mixture.by_log_odds({0.02: -3.5, 0.05: -1.6, 0.09: -0.5, 0.15: 0, 0.25: -0.1, 0.45: -0.5, 0.9: -1.4})
_LATER_EFFECTS = Mixture.by_log_odds({0.16: -0.8, 0.45: 0, 1.25: -0.8, 3.6: -3})
_UNSEEN_EFFECTS = Mixture.by_log_odds({0.1: -0.3, 0.22: 0, 0.45: -1.2})


@dataclass(frozen=True)
class Priors:
    # How large effects are (shrinkage.py).
    usual_size: float = 0.18
    """The standard deviation of the lines' effects. Lines of copy usually differ by 5 to 40%."""
    size_log_sd: tuple[float, float] = (0.7, 1.0)
    """How far its logarithm may lie below and above that."""
    size_grid: tuple[float, float, int] = (0.004, 4, 25)
    """The sizes that are tried: the least, the most, and how many in equal ratios."""
    sparse_odds: float = 0.1
    """That only some lines matter."""
    sparse_shares: tuple[float, ...] = (0.02, 0.07, 0.25)
    """The share of lines that then matter. Each is as likely."""
    sparse_size: float = 1.5
    """Their usual size, against `usual_size`."""
    sparse_steps: int = 8
    """The other lines' effects lie this many steps lower in the grid, which is a tenth of the size."""
    amount_size: float = 0.4
    """Copy moves the amount of a conversion less than its chance, by this factor."""
    least_part: float = 0.03
    """Conversion and amount are fitted apart only if each has this share of the reward's variance."""

    # The age of evidence (calendar.py, strata.py).
    full_day: int = 15
    """A day with fewer observations ages the days before it only in part, so stray dates count for little."""
    stray_gap_days: int = 30
    stray_share: float = 0.01
    """Days beyond such a gap are misdated if they have under this share of the observations."""
    longest_gap: float = 3
    """In half-lives: the most that one gap in the traffic ages the evidence."""

    # Which pages are compared (matching.py, likelihood.py).
    matched_pages: int = 40
    """A quiet day runs on until it has about this many, since estimating each mean costs one of them."""
    busy_day: int = 1_000
    """A day with this many is divided into eighths, since rates and traffic both move with the hour."""
    epoch_observations: int = 300
    epochs_per_doubling: float = 2.5
    """A change is looked for at this many points, each time that the age of the evidence doubles."""
    level_conversions: int = 20
    """With this many conversions, or the like, an epoch's own base rate counts for as much as the pool's."""

    # Change over time (drift.py).
    change_odds: float = 2
    """That the effects changed within the last half-life."""
    moves: Mixture = Mixture((0.02, 0.05, 0.1, 0.2, 0.5), (0.2, 0.25, 0.3, 0.2, 0.05))
    """How far an effect then lies either side of its mean."""
    most_changes: int = 3
    sure_change: float = 0.8
    """Once a change is this likely, a later one is looked for."""
    unseen_moves: float = 8
    """Lines that are little shown can move unseen, and more than once. Forgetting for that costs more than it gains,
    but intervals allow for this many times the moves that the evidence points to."""
    farthest_move: float = 2
    """In standard deviations of the posterior. A 90% interval need not stretch to a large move that is unlikely."""

    # Differences by context (contexts.py).
    departures: Mixture = Mixture((0.03, 0.06, 0.12, 0.24, 0.48), (0.15, 0.3, 0.3, 0.17, 0.08))
    """How far a context's effects lie from the shared ones, if they do. That they do has even odds."""
    least_context_chance: tuple[float, float] = (0.25, 0.7)
    """Below this a difference is not worth its place in the snapshot: in up to `few_groups` groups, and in more."""
    few_groups: int = 8

    # Outliers (outliers.py).
    leap: float = 30
    """A reward this many times the largest ordinary one needs company to be believed."""
    leap_of_a_pile: float = 8
    """Likewise a pile of small outcomes, which is more often a loop or an id that many people share."""
    leap_of_two_days: float = 1_000
    """Up to this leap, one more such reward on another day is company enough."""
    few_deals: int = 100
    """Fewer believed ones than this drown the ordinary rewards in the estimate, and are too rare for early signs."""
    ordinary_share: float = 0.9
    """At least this share of the rewards that are not zero are ordinary."""

    # Early signs (ladder.py, steering.py). Their effects are relative to each sign's own size.
    first_sign: Mixture = _FIRST_SIGN
    """How far lines move the first sign. It is about the rewards' prior, with a longer tail for bait."""
    idle_sign: tuple[float, float] = (0.01, -1.0)
    """Or they leave it alone, which says nothing of how much they move what follows: its size and log odds."""
    later_effects: Mixture = _LATER_EFFECTS
    """How far effects move on the way up the whole ladder, against their size on the first sign: mostly less."""
    least_first_size: float = 0.08
    """Lines that hardly differ in the first sign may still differ by this much later."""
    unseen_effects: Mixture = _UNSEEN_EFFECTS
    """How far lines move the reward in ways that no sign shows, as in its amount."""
    unseen_chance: float = 0.1
    most_unseen_chance: float = 0.97
    """That they do so even if they move the first sign, and at most if they do not."""
    turns: tuple[tuple[float, float], ...] = ((0, 0), (-0.3, -1), (-0.8, -2), (-1.5, -2.5), (0.4, -1))
    """The share of their first gain that lines add or lose over the ladder, with its log odds. Bait loses over all."""
    momentum: float = 0.3
    """A rung expects this part of the turn that the last one took, since visitors drift off gradually."""
    reward_so_far: float = 0.15
    """How far effects on a running window's reward may lie from those on its final one."""
    least_noise: float = 0.02
    """A column that only repeats the one before is still taken to have this share of noise."""
    least_say: float = 0.05
    """A line's say in its slot's level is its pages plus this part of the mean, so an unshown line has some."""

    # What is said of early signs (bait.py, early.py).
    clear_sign: float = 2.5
    """In standard deviations. A finding is put in words only when it is this clear."""
    kept_gain: float = 0.4
    """Signs foretell where over this share of a line's gain in them shows in the reward. Bait keeps less."""
    trust_bounds: tuple[float, float, float] = (0.2, -0.1, 0.6)
    """That share is clearly above the first for `foretells`, or below the next for `misleads` or `unrelated`."""
    least_due: float = 0.05
    """A gain in first signs is taken to promise at least this part of it, or any line would keep its promise."""
    bait_proof: float = 5
    """The likelihood ratio that proves bait. It is below a verdict's, as the choice of lines guards too."""
    nearly_all: float = 0.9
    """Activity that this share of visitors has at once tells no line from another."""

    # Proofs (proof.py, contests.py).
    proof: float = 20
    """The likelihood ratio that proves a winner. By chance alone it is reached in at most 1 of this many tests."""
    other_claims: float = 3
    """A lift or a harm needs this many times as much, so that false claims of all kinds together stay under 5%."""
    same_day_proof: float = 2
    """A day that is not over needs this many times as much. A verdict then outlasts that day."""
    hold: float = 0.84
    """In standard deviations, for a chance of 0.8. A proved lead stands while the test's own evidence has this much."""
    clear_lead: float = 2.5
    """In standard deviations. Equal groups seldom get this far apart, even if one looks often."""
    confirming_lead: float = 2.3
    """Likewise, what must be left of a proved lead when it is looked at in a second way."""
    imbalance_sd: float = 3.5
    """Weights that differ by this many standard deviations are not from the same visitors."""
    bounces: float = 0.2
    """Pages that go unlogged are taken to have earned nothing only where this share of all pages do."""
    forgotten: float = 0.1
    """A proof may start afresh after the epochs that a change has left less than this share of their weight."""
    flat: float = 0.01
    """Least squares pulls lines toward zero this much as hard as the usual prior, which only keeps it well posed."""

    # Verdicts (verdicts.py, lift.py).
    tried_windows: int = 20
    """A line with fewer has next to no evidence, and is left out."""
    leaning: float = 0.8
    """The chance at which a leader is worth mentioning."""
    likely: float = 0.95
    """Lines are not called equal while one of them is this likely to be the best."""
    undoubted: float = 0.6
    """A proved winner is named only while the model, which heeds recent days and new lines, gives it this chance."""
    contexts_differ: float = 0.5
    """Contexts get contests of their own once they are more likely to differ than not."""
    dissent: float = 0.75
    """No winner is named for all while some context has this chance of doing better with another line."""
    alike: float = 0.05
    """Lines are equal once every interval lies within this part of the mean reward, or of twice the scale."""
    served_share: float = 0.05
    """A line that is on this share of recent pages is checked for harm, though it does not lead."""
    ample_pages: int = 100
    worthless_pages: int = 5
    """Lines were never compared if their pages should make a comparison worth the first, and it is under the second."""
    matched_holdout: int = 5
    """The lift's days are matched until the holdout has about this many windows in them."""
    no_holdout_days: int = 7
    no_holdout_windows: int = 1_000
    """A run of so many days and windows with nobody held out had no holdout, as when a page is shipped."""
    lift_windows: int = 30
    lift_conversions: int = 8
    """The lift's normal interval needs this many windows, and conversions or the like, in the smaller group."""

    # Faults in logging (losses.py).
    tolerated_loss: float = 0.02
    """A line may lose this much unnoticed. Who turns out to be staff or a returning user depends a little on copy."""
    losses: tuple[float, ...] = (0.06, 0.12, 0.2, 0.35, 0.7)
    """The losses that are tested for. One between two of them is found nearly as soon."""
    false_alarms_a_year: float = 0.01
    mixed_odds: float = 0.5
    """A line's pages came from unlike samplers if their weights' variance is this share of their squared mean."""
    days_of_loss: float = 2.5
    """Where the odds move, it takes more than this many days to find a loss."""
    due_pages: int = 10
    """Fewer pages than this tell nothing of how they were logged."""
    swing: float = 3.5
    """In standard deviations: a count that independent draws give about once in a thousand."""
    monopoly: float = 0.2
    """Rivals that get under this share of their pages are being kept off by a cache. A loss is seldom so large."""

    # Least shares (floors.py).
    proof_share: float = 0.2
    """The most of a slot's places that a pool that earns gives to rivals, so that a verdict comes."""
    proof_chances: tuple[float, float] = (0.5, 0.7)
    """They get none of it and all of it at these chances that the leaders are the best."""
    better_chances: tuple[float, float] = (0.7, 0.9)
    """Likewise the control, at these chances that the leaders are better than it."""
    proof_margin: float = 4
    """They get it until the proof has been this many times what it needs, so that it outlasts days being merged."""
    proof_days: float = 20
    """It aims to gather what is missing within this long, or sooner in a young pool."""
    reach_days: float = 150
    """Less is spent on a verdict that would take longer than this."""
    settling_days: float = 365
    """Likewise on a guardrail. A harm matters for longer than a gain is worth waiting for."""
    first_week_share: float = 0.1
    """A line keeps this part of an even share in its first week, so that it is compared on every day of one."""
    patience: float = 10
    """A rival with a reward that was cut gets traffic until it has had this many times the pages, in case more come."""
    comeback_share: float = 0.04
    """What a slot's rivals get together, so that one that improves is noticed."""
    comeback_days: float = 90
    """A rival gets all of its part once its evidence is this old on average, and a quarter at half that age."""

    # Sampling (scores.py).
    exploration: float = 0.4
    """The part of the posterior's spread that draws use. All of it explores more than pays within a few months."""

    @property
    def usual_precision(self) -> float:
        return self.usual_size**-2


PRIORS = Priors()
