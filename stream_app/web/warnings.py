"""What looks wrong. The health panel shows these, and the alert rules fire on them through a metric."""

import math
from collections.abc import Callable
from statistics import median_low
from typing import NamedTuple

from stream_app.times import DAY, MINUTE
from stream_app.web.formatting import counted, percent, span
from stream_app.web.overview import Entries, Overview

CLOCK_LAG = 2 * MINUTE
RECENT_DAYS = 2
# Below these counts, chance would explain what is seen.
_ENOUGH_WINDOWS, _ENOUGH_OUTCOMES, _ENOUGH_FAULTS = 500, 50, 10
_LATE_SHARE, _REJECTED_SHARE = 0.05, 0.01
# Chance passes this with a probability under 2 exp(-16) (Chernoff), so even 10,000 pools raise no false warning.
_SURPRISE = 16.0
_HOLDOUT_TOLERANCE = 0.1


class Finding(NamedTuple):
    name: str
    title: str
    detail: str
    advice: str


class Check(NamedTuple):
    title: str
    find: Callable[[Overview], str | None]
    """What is wrong, as a sentence, or None."""
    advice: str


def warnings_of(overview: Overview) -> list[Finding]:
    """Causes come before what they may cause."""
    found = ((name, check, check.find(overview)) for name, check in CHECKS.items())
    return [Finding(name, check.title, detail, check.advice) for name, check, detail in found if detail]


def is_share_off(held_out: int, windows: int, expected: float) -> bool:
    if not windows or abs(held_out / windows - expected) <= _HOLDOUT_TOLERANCE * min(expected, 1 - expected):
        return False
    sides = ((held_out, expected), (windows - held_out, 1 - expected))
    if any(count and not share for count, share in sides):
        return min(count for count, share in sides if not share) >= _ENOUGH_FAULTS
    return sum(count * math.log(count / windows / share) for count, share in sides if count) > _SURPRISE


def _not_ready(overview: Overview) -> str | None:
    health = overview.health
    return None if health.live and health.ready else _sentence(health.reason or "it gives no reason")


def _clock_behind(overview: Overview) -> str | None:
    lag, holding = overview.clock_lag, overview.health.holding
    cause = f" It is held back by {holding.rstrip('.')}." if holding else ""
    if lag is None:
        return f"The clock has not started.{cause}" if holding else None
    return f"The sources have been read only up to {span(lag)} ago.{cause}" if lag > CLOCK_LAG else None


def _rejections(overview: Overview) -> str | None:
    recent = overview.lately(RECENT_DAYS)
    reasons = recent.reasons(fate="rejected")
    rejected = reasons.total()
    others = recent.count(fate="read") + recent.count(kind="link", fate="used")
    # A first try by hand is a few events, and there any rejection is news.
    if rejected < (_ENOUGH_FAULTS if others else 1) or rejected < _REJECTED_SHARE * (rejected + others):
        return None
    return f"{counted(rejected, 'record')} rejected lately. The commonest reason: {reasons.most_common()[0][0]}."


def _impressions_stopped(overview: Overview) -> str | None:
    return _silence(overview, "impression", overview.health.clock)


def _outcomes_stopped(overview: Overview) -> str | None:
    ever = overview.ever
    if ever.count(kind="outcome", fate="read"):
        # Up to the last impression only: when both stop, the cause is not with the outcomes.
        until = min(overview.health.clock, overview.account.last_read.get("impression", 0))
        return _silence(overview, "outcome", until)
    if _ripe_windows(overview) < _ENOUGH_WINDOWS:
        return None
    return f"{counted(ever.count(kind='impression', fate='read'), 'impression')} have come, and not one outcome."


def _outcomes_unmatched(overview: Overview) -> str | None:
    recent = overview.lately(RECENT_DAYS)
    outcomes = recent.count(kind="outcome", fate="read")
    if outcomes < _ENOUGH_OUTCOMES or _ripe_windows(overview) < _ENOUGH_WINDOWS:
        return None
    if overview.surveyed.total.with_outcome or recent.count(kind="outcome", fate="used"):
        return None
    return f"{outcomes:,} outcomes have come lately, and none falls in a window."


def _outcomes_late(overview: Overview) -> str | None:
    recent = overview.lately(RECENT_DAYS)
    late = recent.count(kind="outcome", reason="late")
    settled = recent.count(kind="outcome") - recent.count(kind="outcome", fate="read")
    if late < _ENOUGH_FAULTS or late < _LATE_SHARE * settled:
        return None
    return f"{late:,} outcomes ({percent(late / settled)} lately) came later than the grace allows, and met no window."


def _holdout_share(overview: Overview) -> str | None:
    pools, settings = overview.surveyed.pools, overview.rules.pool
    off = [name for name, each in pools.items() if is_share_off(each.holdout, each.open, settings(name).holdout)]
    if not off:
        return None
    name = max(sorted(off), key=lambda name: pools[name].open)
    others = f" The same goes for {counted(len(off) - 1, 'other pool')}." if len(off) > 1 else ""
    return (
        f"In {name}, {percent(pools[name].holdout / pools[name].open)} of {pools[name].open:,} open windows are "
        f"held out, and the settings say {percent(settings(name).holdout)}.{others}"
    )


def _silence(overview: Overview, kind: str, until: int) -> str | None:
    """Traffic swings by the hour, so a silence counts only when a usual day would have filled it many times over."""
    last = overview.account.last_read.get(kind)
    if not last:
        return None
    days = (day for day in overview.account.days if day.start <= last)
    usual = median_low([Entries(day.entries).count(kind=kind, fate="read") for day in days] or [0])
    silence = until - last
    patience = max(CLOCK_LAG, min(pool.grace for pool in overview.rules.every_pool))
    # The days kept may all lie within the silence.
    if silence > patience and (usual * silence / DAY >= (30 if silence > DAY else 300) or silence > 7 * DAY):
        return f"None has come for {span(silence)}." + (f" A usual day had {usual:,}." if usual else "")
    return None


def _ripe_windows(overview: Overview) -> int:
    """Those lately closed, and those of each pool that has had one open long enough for an outcome to count."""
    ripe = overview.lately(RECENT_DAYS).count(kind="impression", fate="used")
    for name, windows in overview.surveyed.pools.items():
        pool = overview.rules.pool(name)
        counting_since = windows.first_due - pool.grace - pool.window + pool.after
        if overview.health.clock >= counting_since + min(DAY, (pool.window - pool.after) // 2):
            ripe += windows.open
    return ripe


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:].rstrip('.')}."


CHECKS = {
    "not_ready": Check("This process is not ready", _not_ready, "What it shows may be out of date. Its log says more."),
    "clock_behind": Check(
        "The clock is behind",
        _clock_behind,
        "No window closes until every source partition has been read. Nothing is lost while it waits.",
    ),
    "rejections": Check(
        "Records are being rejected",
        _rejections,
        "Run `stream-app check` on a sample to see which, and why.",
    ),
    "impressions_stopped": Check(
        "Impressions have stopped",
        _impressions_stopped,
        "Check the page's logging, and whatever carries its events here.",
    ),
    "outcomes_stopped": Check(
        "Outcomes are not coming",
        _outcomes_stopped,
        "Windows that close meanwhile count as no reward. Check what sends outcomes, and `events.outcomes`.",
    ),
    "outcomes_unmatched": Check(
        "Outcomes never match",
        _outcomes_unmatched,
        "An outcome needs the impression's `visitor`, or a `user` that some event has linked to it.",
    ),
    "outcomes_late": Check(
        "Outcomes come late",
        _outcomes_late,
        "Windows may have closed without them. Raise `grace` past the delay, unless you have just loaded history.",
    ),
    "holdout_share": Check(
        "The holdout's share is off",
        _holdout_share,
        "Lift may mislead. Unless the setting has just changed, check that every page logs `holdout`.",
    ),
}
