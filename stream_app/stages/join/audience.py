"""What each level knows of an impression: whether it may be a trial, and whose it is."""

from collections.abc import Mapping

import numpy as np

from stream_app.arrays import distinct
from stream_app.settings.rules import Rules
from stream_app.stages.generations import Gap
from stream_app.stages.ids import staff_of
from stream_app.stages.join.layouts import ACCOUNT, LENT_IMPRESSIONS, LEVELS, USER, VISITOR, Barred
from stream_app.stages.join.links import owners, seen_between
from stream_app.stages.join.shown import Shown
from stream_app.stages.join.trials import choose_trials
from stream_app.stages.pools import pools_of
from stream_app.stages.storage.runs import NEVER, among
from stream_app.stages.storage.table import Column, Table
from stream_app.times import DAY


def link_ttl(level: int, rules: Rules) -> int:
    """Of the links to this level. A membership must outlast its account's window, which its user knows nothing of."""
    if level != ACCOUNT or not rules.counts_accounts:
        return rules.events.link_ttl
    return rules.events.link_ttl + max(pool.window for pool in rules.every_pool if pool.unit == "account")


def as_arrived(shown: Shown, incomplete_days: Mapping[int, int], gap: Gap | None) -> Shown:
    """With the time at which each is due, and barred if it came after outcomes in its window may have been let go.

    `incomplete_days` gives, for each day, the arrival from which on its outcomes are no longer all there. The bar
    falls on everyone alike: to bar only those who lost an outcome would leave nothing but zeros.
    """
    arrival, barred = shown.rows["arrival"], np.zeros(len(shown), np.int8)
    if incomplete_days and len(late := (arrival > shown.time + shown.rules.wait_ms).nonzero()[0]):
        first, last = (shown.time + shown.setting("after"))[late] // DAY, (shown.end[late] - 1) // DAY
        days, since = np.array(sorted(incomplete_days.items())).T
        bounds = np.column_stack([days.searchsorted(first), days.searchsorted(last, "right")])
        runs, run = np.unique(bounds, axis=0, return_inverse=True)
        earliest = np.array([since[start:stop].min(initial=NEVER) for start, stop in runs.tolist()])
        barred[late[arrival[late] >= earliest[run.ravel()]]] = Barred.LATE
    if gap and gap.outcomes_from:
        barred[(shown.time < gap.outcomes_from) & (arrival < gap.noticed)] = Barred.EXPIRED
    return shown.having(due=np.maximum(shown.end, arrival) + shown.setting("grace"), barred=barred)


def with_members(shown: Shown, members: Table) -> Shown:
    """Given a user's links to visitors, or an account's to users: bars those that were not new."""
    if not len(members):
        return shown
    rows = shown.rows
    for_new = pools_of(rows, shown.rules).derived("new only", lambda pool: pool.audience == "new", rows["pool"])
    if (new_only := for_new & shown.belongs(shown.level)).any():
        known = seen_between(members, shown.key, shown.time - link_ttl(shown.level, shown.rules) + 1, shown.time) > 0
        shown = bar(shown, new_only & known, Barred.NOT_NEW)
    return shown


def counts_accounts(rows: Table, rules: Rules) -> Column:
    return pools_of(rows, rules).derived("counts accounts", lambda pool: pool.unit == "account", rows["pool"])


def may_have_parent(shown: Shown, links: Table) -> Column:
    """Given the links from this level to the next."""
    linked = among(shown.key, distinct(links["key"]))
    return linked if shown.level == VISITOR or not linked.any() else linked & counts_accounts(shown.rows, shown.rules)


def with_parents(shown: Shown, links: Table) -> Shown:
    """With the user of each impression's visitor, or the account of its user. Each must have one."""
    level, parent = shown.level + 1, LEVELS[shown.level + 1]
    owner, known, since = owners(links, shown.key, shown.time, link_ttl(level, shown.rules))
    if level == ACCOUNT:
        known, since = np.maximum(known, shown.known(USER)), np.maximum(since, shown.rows["user_since"])
    else:
        unset = {name: np.zeros(len(shown), kind) for name, kind in LENT_IMPRESSIONS.missing_from(shown.rows).items()}
        shown = shown.having(**unset)
    shown = shown.having(**{parent: owner, f"{parent}_known": known, f"{parent}_since": since})
    if level == USER:
        shown = bar(shown, among(owner, staff_of(shown.rules)) & shown.belongs(USER), Barred.STAFF)
    return shown


def repeats_across_parents(shown: Shown) -> Column:
    """Where a device changes hands, no one user's shard sees that the later impression repeats the earlier."""
    parent = shown.rows[LEVELS[shown.level + 1]]
    if not ((parent[1:] != parent[:-1]) & ~shown.begins_group[1:]).any():
        return np.zeros(len(shown), np.int8)
    trials, repeat = choose_trials(shown, shown.rows["barred"] == Barred.NO)
    latest_trial = np.maximum.accumulate(np.arange(len(shown)) * trials)
    across: Column = repeat * (parent != parent[latest_trial])
    return across


def bar(shown: Shown, mask: Column, reason: Barred) -> Shown:
    barred = shown.rows["barred"]
    return shown.having(barred=np.where(mask & (barred != Barred.REPEAT), np.int8(reason), barred))
