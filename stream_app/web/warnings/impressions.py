"""Checks that impressions come, and are those of the pages that were drawn."""

import math

from stream_app.settings.events import several
from stream_app.snapshots import SCHEMA, Weights
from stream_app.stages.arrivals import Arrivals
from stream_app.stages.bookkeeper.silence import silence_of
from stream_app.times import DAY
from stream_app.web.overview import Overview, read_record
from stream_app.web.warnings.common import (
    A_FEW,
    ENOUGH_FAULTS,
    ENOUGH_WINDOWS,
    NEARLY_ALL,
    POOLS_COMPARED,
    of_silence,
    warning_if,
)
from stream_app.wording import diagnoses
from stream_app.wording.diagnoses import Diagnosis, misspelling_of
from stream_app.wording.formatting import counted, percent

# Someone who tries their own page seldom loads it more often.
_RELOADS = 30
# Chance passes this with a probability under 2 exp(-16) (Chernoff), so even 10,000 pools raise no false warning.
_SURPRISE = 16.0
_HOLDOUT_TOLERANCE = 0.1
_VENDORS_TYPES = {"track", "identify", "page", "screen", "alias", "group"}


def no_impressions(overview: Overview) -> Diagnosis | None:
    arrivals = overview.arrivals
    if any(entry.kind == "impression" for entry in overview.account.entries):
        return None
    if not (kinds := [kind for kind in ("type", "other") if arrivals.names.get(kind)]):
        return None
    # Whoever is setting this up wants to hear of their latest try.
    kind = max(kinds, key=lambda kind: max(name.last for name in arrivals.names[kind].values()))
    seen = arrivals.named(kind)
    if kind == "type" and seen.keys() & _VENDORS_TYPES:
        return diagnoses.wrong_format(min(seen.keys() & _VENDORS_TYPES))
    wanted = several("impression" if kind == "type" else overview.rules.events.impression)
    setting = "" if kind == "type" else "events.impression"
    is_slip = any(misspelling_of(name, seen) for name in wanted)
    return warning_if(
        is_slip or overview.health.clock - arrivals.since > DAY, diagnoses.no_impressions(wanted, seen, setting)
    )


def mistyped_pool(overview: Overview) -> Diagnosis | None:
    rules, surveyed = overview.rules, overview.surveyed

    def latest_impression(name: str) -> int:
        return surveyed.of(name).last_due - rules.pool(name).window - rules.pool(name).grace

    undeclared = sorted(surveyed.pools.keys() - rules.pools.keys(), key=lambda name: (-surveyed.pools[name].open, name))
    live = [name for name, pool in rules.pools.items() if not pool.archived]
    idle = sorted(live, key=latest_impression)[:POOLS_COMPARED] if undeclared else []
    for declared in idle:
        if not (seen := misspelling_of(declared, undeclared[:POOLS_COMPARED])):
            continue
        lines, windows = rules.pools[declared].declared_lines, surveyed.pools[seen]
        first_impression = windows.first_due - rules.defaults.window - rules.defaults.grace
        took_its_place = not surveyed.of(declared).open or (
            windows.open >= ENOUGH_FAULTS and latest_impression(declared) <= first_impression
        )
        # A pool with lines of its own is another page, whatever its name.
        if took_its_place and (not lines or surveyed.lines(seen).keys() & lines):
            return diagnoses.mistyped_pool(seen, declared, windows.open)
    return None


def impressions_stopped(overview: Overview) -> Diagnosis | None:
    arrivals, pools = overview.arrivals, overview.rules.pools.values()
    if pools and all(pool.archived for pool in pools):
        return None
    silence = silence_of(arrivals.of(Arrivals.IMPRESSIONS), arrivals.since, overview.health.clock)
    advice = "Check the page's logging, and whatever carries its events here."
    return silence and of_silence("impressions_stopped", "Impressions", silence, advice)


def one_visitor(overview: Overview) -> Diagnosis | None:
    ever = overview.ever
    windows = overview.surveyed.total.open + ever.count(kind="impression", fate="used")
    impressions = ever.count(kind="impression", fate="read") - ever.count(kind="impression", fate="excluded")
    if not 0 < windows <= A_FEW or impressions < _RELOADS * windows:
        return None
    return diagnoses.one_visitor(impressions, windows)


def returning(overview: Overview) -> Diagnosis | None:
    recent = overview.lately(7)
    returning = recent.count(kind="impression", reason="returning")
    impressions = returning + recent.count(kind="impression", fate="used")
    if impressions < ENOUGH_WINDOWS / 5 or returning < NEARLY_ALL * impressions or one_visitor(overview):
        return None
    return diagnoses.mostly_returning(returning, impressions)


def holdout_share(overview: Overview) -> Diagnosis | None:
    pools, settings = overview.surveyed.pools, overview.rules.pool
    off = [
        name
        for name, windows in pools.items()
        if is_share_off(windows.holdout, windows.open, settings(name).holdout)
        and (windows.holdout or overview.expects_holdout(name))
        and not overview.has_holdout_changed(name)
    ]
    if not off:
        return None
    name = max(sorted(off), key=lambda name: pools[name].open)
    others = _likewise(len(off) - 1, "pool")
    return Diagnosis(
        "holdout_share",
        "The holdout's share is off",
        f"In {name}, {percent(pools[name].holdout / pools[name].open)} of {pools[name].open:,} open windows are "
        f"held out, and the settings say {percent(settings(name).holdout)}.{others}",
        "Lift may mislead. Check that every page logs `holdout`, or set it to 0 if pages are not drawn here.",
    )


def is_share_off(held_out: int, windows: int, expected: float) -> bool:
    if not windows or abs(held_out / windows - expected) <= _HOLDOUT_TOLERANCE * min(expected, 1 - expected):
        return False
    sides = ((held_out, expected), (windows - held_out, 1 - expected))
    if any(count and not share for count, share in sides):
        return min(count for count, share in sides if not share) >= ENOUGH_FAULTS
    return sum(count * math.log(count / windows / share) for count, share in sides if count) > _SURPRISE


def lost_impressions(overview: Overview) -> Diagnosis | None:
    found = [
        (name, loss)
        for name in overview.board.pools()
        # Few pools have a loss, and the others need not be parsed.
        if b'"lost_impressions"' in (record := overview.board.snapshot(name) or b"")
        and not (overview.rules.pool(name).archived or overview.rules.pool(name).ship)
        for verdict in read_record(record, Weights, "weights", SCHEMA).verdicts
        for loss in verdict.losses
    ]
    if not found:
        return None
    name, loss = max(found, key=lambda each: each[1].share)
    days = f"on {loss.since}" if loss.since == loss.until else f"from {loss.since} to {loss.until}"
    others = _likewise(len(found) - 1, "line")
    return Diagnosis(
        "lost_impressions",
        "Some of a line's impressions are missing",
        f"In {name}, the line {loss.line} was logged about {percent(loss.share)} less often than it was drawn, {days}. "
        f"That can make it seem better than it is, so its slot gets no verdict.{others}",
        "See whether its page is slower, fails, or is hidden by an ad blocker before the impression is logged. "
        "Once that is mended, `exclude` those days or reset the pool. Or retire the line.",
    )


def _likewise(others: int, noun: str) -> str:
    return f" The same goes for {counted(others, f'other {noun}')}." if others else ""
