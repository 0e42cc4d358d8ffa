"""Everything that the adaptive model assumes before it has seen data.

Effects are in units of the reward's scale, which is half the mean distance of a reward from the mean. For rare
conversions that is their rate, so an effect of 0.18 is a line that converts 18% more than the others.
"""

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

    @property
    def variances(self) -> Floats:
        return np.square(self.sizes)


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

    # Which pages are compared (likelihood.py).
    run_observations: int = 40
    """A quiet day runs on until it has about this many, since estimating each mean costs one of them."""
    busy_day: int = 1_000
    """A day with this many is divided into parts of three hours, since rates and traffic both move with the hour."""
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

    # Outliers (rewards.py).
    leap: float = 30
    """A reward this many times the largest ordinary one needs company to be believed."""
    leap_of_two_days: float = 1_000
    """Up to this leap, one more such reward on another day is company enough."""
    few_deals: int = 100
    """Fewer believed ones than this drown the ordinary rewards in the estimate, and are too rare for early signs."""
    ordinary_share: float = 0.9
    """At least this share of the rewards that are not zero are ordinary."""

    # Verdicts (sequential.py, verdicts.py).
    proof: float = 20
    """The likelihood ratio that proves a difference. By chance alone it is reached in at most 1 of this many tests."""
    same_day_proof: float = 2
    """The latest day is not over, so its look needs this many times as much. A verdict then outlasts that day."""
    hold: float = 0.84
    """In standard deviations, for a chance of 0.8. A proved lead stands while it is this much in the test's own
    evidence, and the rival has no such lead in the model, which heeds recent days more."""
    forgotten: float = 0.1
    """A proof may start afresh after the epochs that a change has left less than this share of their weight."""
    leaning: float = 0.8
    dissent: float = 0.75
    """No winner is named for all while some context has this chance of doing better with another line."""
    tried_windows: int = 20
    alike: float = 0.05
    """Lines are equal once every interval lies within this part of the mean reward, or of twice the scale."""

    # Least shares (floors.py).
    proof_share: float = 0.2
    """The most of a slot's places that goes to rivals so that a verdict comes."""
    proof_chances: tuple[float, float] = (0.3, 0.7)
    """They get none of it and all of it at these chances that the leaders are the best."""
    proof_margin: float = 4
    """They get it until the proof has been this many times what it needs, so that it outlasts days being merged."""
    proof_days: float = 20
    """It aims to gather what is missing within this long, or sooner in a young pool."""
    reach_days: float = 150
    """Less is spent on a verdict that would take longer than this."""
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
