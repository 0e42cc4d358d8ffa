"""Which outcomes count for a window, and what they are worth."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stream_app.settings.pool import Reward
from stream_app.settings.rules import Rules
from stream_app.stages.links import NOBODY, Owners
from stream_app.stages.pools import pools_of
from stream_app.stages.runs import paired, run_starts, spans, timeline
from stream_app.stages.table import ABSENT, Column, Table, codes_in
from stream_app.times import DAY


def _active_days(outcomes: Table, starts: Column) -> Column:
    new_day = run_starts(outcomes["time"] // DAY)
    new_day[starts] = True
    return np.add.reduceat(new_day, starts, dtype=float)


REWARDS: dict[Reward, Callable[[Table, Column], Column]] = {
    "sum": lambda outcomes, starts: np.add.reduceat(outcomes["value"], starts),
    "max": lambda outcomes, starts: np.maximum.reduceat(outcomes["value"], starts),
    "count": lambda outcomes, starts: np.diff(starts, append=len(outcomes)),
    "any": lambda _, starts: np.ones(len(starts)),
    "active_days": _active_days,
}
"""Each takes the counted outcomes, by window and then by time, and the row at which each window's begin."""


@dataclass(frozen=True)
class Pairs:
    """Each window with each outcome that it contains, by window and then by time."""

    window: Column
    outcome: Column
    counts: Column
    duplicate: Column


def pair_up(windows: Table, outcomes: Table, visitors: Column, owners: Owners | None, rules: Rules) -> Pairs:
    visitor = visitors.searchsorted(outcomes["visitor"])
    window, outcome = _contained(windows, outcomes, visitor, len(visitors))
    pool, time, user = windows["pool"][window], outcomes["time"][outcome], outcomes["user"][outcome]
    pools = pools_of(windows, rules)

    fits = time >= windows["time"][window] + pools.setting("after", pool)
    if (routed := user != NOBODY).any():
        fits &= ~routed | (owners.user(visitor[outcome], time) == user if owners else False)
    if any(each.outcomes for each in pools.settings):
        names = (*outcomes.names["name"], None)
        listed = np.array([[not each.outcomes or name in each.outcomes for name in names] for each in pools.settings])
        fits &= listed[pools.index[pool], outcomes["name"][outcome]]

    fitting = fits.nonzero()[0]
    duplicate = np.zeros(len(window), bool)
    duplicate[fitting] = _duplicates(window[fitting], outcomes, outcome[fitting])
    return Pairs(window, outcome, fits & ~duplicate, duplicate)


def rewards_of(windows: Table, outcomes: Table, pairs: Pairs | None, rules: Rules) -> Column:
    """No outcome means 0."""
    pools, rewards = pools_of(windows, rules), np.zeros(len(windows))
    if pairs and pairs.counts.any():
        window = pairs.window[pairs.counts]
        counted = Table({name: outcomes[name][pairs.outcome[pairs.counts]] for name in ("time", "value")})
        starts = run_starts(window).nonzero()[0]
        rewarded = window[starts]
        kinds = pools.setting("reward", windows["pool"][rewarded])
        for reward in {each.reward for each in pools.settings}:
            chosen = kinds == reward
            rewards[rewarded[chosen]] = REWARDS[reward](counted, starts)[chosen]
    caps = pools.derived("ceiling", lambda each: np.inf if each.cap is None else each.cap, windows["pool"])
    return np.minimum(rewards, caps, out=rewards)


def _contained(windows: Table, outcomes: Table, visitor: Column, visitors: int) -> tuple[Column, Column]:
    keys = timeline(visitor, outcomes["time"], visitors)
    order = keys.argsort()
    keys = keys[order]
    if not (first := run_starts(keys)).all():
        # Floating-point sums depend on order, so outcomes of one moment get a fixed one.
        order = order[np.lexsort((outcomes["origin"][order], first.cumsum()))]
    has_outcomes = np.zeros(visitors, bool)
    has_outcomes[visitor] = True
    hopeful = has_outcomes[windows["visitor"]].nonzero()[0]
    start, end = (timeline(windows["visitor"][hopeful], windows[edge][hopeful], visitors) for edge in ("time", "end"))
    window, outcome = spans(keys.searchsorted(start), keys.searchsorted(end))
    window, outcome = hopeful[window], order[outcome]

    if outcomes.names["pool"]:
        as_window_pool = np.append(codes_in(outcomes.names["pool"], windows.names["pool"], ABSENT - 1), ABSENT)
        pool = as_window_pool[outcomes["pool"][outcome]]
        applies = (pool == ABSENT) | (pool == windows["pool"][window])
        window, outcome = window[applies], outcome[applies]
    if (spent := outcomes["spent"][outcome]).any():
        pair = paired(window, outcomes["origin"][outcome])
        unspent = ~np.isin(pair, pair[spent])
        window, outcome = window[unspent], outcome[unspent]
    return window, outcome


def _duplicates(window: Column, outcomes: Table, outcome: Column) -> Column:
    """Of a window's outcomes with one id, all but the earliest, and of tied ones all but the largest."""
    pair = paired(window, outcomes["id"][outcome])
    order = pair.argsort()
    first = run_starts(pair[order])
    rivals = order[~(first & np.append(first[1:], True))]
    rows = outcomes.take(outcome[rivals])
    rivals = rivals[np.lexsort((rows["user"], rows["origin"], -rows["value"], rows["time"], pair[rivals]))]
    duplicate = np.zeros(len(window), bool)
    duplicate[rivals] = ~run_starts(pair[rivals])
    return duplicate
