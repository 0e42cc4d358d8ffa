"""Checks that impressions come, and are those of the pages that were drawn."""

import math
import re
from collections.abc import Iterator

from stream_app import limits
from stream_app.settings.events import several
from stream_app.snapshots import WEIGHTS_SCHEMA, Loss, Weights
from stream_app.stages.arrivals import Arrivals, Seen
from stream_app.stages.bookkeeper.silence import silence_of
from stream_app.stages.status import TRIES_BY_HAND
from stream_app.times import DAY
from stream_app.web.overview import Overview, read_record
from stream_app.web.warnings.common import ENOUGH_FAULTS, has_displaced, misspelt, of_silence, warning_if
from stream_app.wording import diagnoses
from stream_app.wording.advice import REPAIRS
from stream_app.wording.diagnoses import Diagnosis
from stream_app.wording.formatting import counted, percent, sentence
from stream_app.wording.verdicts import FAULTS, NO_VERDICT

_ENOUGH_TRIALS, _NEARLY_ALL = 100, 0.9
# Chance passes this with a probability under 2 exp(-16) (Chernoff), so even 10,000 pools raise no false warning.
_SURPRISE = 16.0
_HOLDOUT_TOLERANCE = 0.1
_HAS_FAULT = re.compile(f'"reason": ?"({"|".join(FAULTS)})"'.encode())
_VENDORS_TYPES = {"track", "identify", "page", "screen", "alias", "group"}


def no_impressions(overview: Overview) -> Diagnosis | None:
    """Impressions that come under another name, or none at all among other events."""
    arrivals, tried = overview.arrivals, overview.ever.reasons(kind="impression").total()
    right = Seen(tried, arrivals.of(Arrivals.IMPRESSIONS).last)
    # Whoever is setting this up wants to hear of their latest try.
    kinds = [kind for kind in ("type", "other") if arrivals.names.get(kind)]
    kinds.sort(key=lambda kind: -max(name.last for name in arrivals.names[kind].values()))
    for kind in kinds:
        seen = arrivals.names[kind]
        wanted = several("impression" if kind == "type" else overview.rules.events.impression)
        setting = "" if kind == "type" else "events.impression"
        if kind == "type" and "track" in seen and has_displaced(seen["track"], right):
            return diagnoses.wrong_format("track")
        for name in wanted:
            if found := misspelt(name, right, seen):
                return warning_if(
                    found[1], diagnoses.misspelt_impression(setting, name, found[0], seen[found[0]].count)
                )
        if not tried:
            if kind == "type" and seen.keys() & _VENDORS_TYPES:
                return diagnoses.wrong_format(min(seen.keys() & _VENDORS_TYPES))
            none = diagnoses.no_impressions(wanted, arrivals.named(kind), setting)
            return warning_if(overview.health.clock - arrivals.since > DAY, none)
    return None


def impressions_stopped(overview: Overview) -> Diagnosis | None:
    arrivals, pools = overview.arrivals, overview.rules.pools.values()
    if pools and all(pool.archived for pool in pools):
        return None
    silence = silence_of(arrivals.of(Arrivals.IMPRESSIONS), arrivals.since, overview.health.clock)
    advice = "Check the page's logging, and whatever carries its events here."
    return silence and of_silence("impressions_stopped", "Impressions", silence, advice)


def probation(overview: Overview) -> Diagnosis | None:
    waiting = overview.surveyed.on_probation
    if max(waiting.pools, waiting.lines) <= limits.POOLS_WITHOUT_PROBATION:
        return None
    return diagnoses.on_probation(waiting.windows, waiting.pools, waiting.lines, waiting.busiest_pools)


def shared_user(overview: Overview) -> Diagnosis | None:
    seen = overview.surveyed.crowd_seen
    return diagnoses.shared_user() if seen and seen > overview.health.clock - DAY else None


def repeats(overview: Overview) -> Diagnosis | None:
    recent = overview.lately(7)
    returning = recent.count(kind="impression", reason="returning")
    trials = recent.count(kind="impression", fate="used")
    if returning + trials < _ENOUGH_TRIALS or returning < _NEARLY_ALL * (returning + trials):
        return None
    if overview.surveyed.total.open + overview.ever.count(kind="impression", fate="used") <= TRIES_BY_HAND:
        return diagnoses.shared_id(returning, returning + trials, overview.rules.counts_accounts)
    return diagnoses.mostly_returning(returning, returning + trials)


def is_share_off(held_out: int, windows: int, expected: float) -> bool:
    if not windows or abs(held_out / windows - expected) <= _HOLDOUT_TOLERANCE * min(expected, 1 - expected):
        return False
    sides = ((held_out, expected), (windows - held_out, 1 - expected))
    if any(count and not share for count, share in sides):
        return min(count for count, share in sides if not share) >= ENOUGH_FAULTS
    return sum(count * math.log(count / windows / share) for count, share in sides if count) > _SURPRISE


def faults_in_logging(overview: Overview) -> Iterator[Diagnosis]:
    """Those that keep a pool from its verdict, which nobody would otherwise hear of."""
    for name in overview.board.pools():
        # Few pools have one, and the others need not be parsed.
        if not _HAS_FAULT.search(record := overview.board.snapshot(name) or b""):
            continue
        if overview.rules.pool(name).archived or overview.rules.pool(name).ship:
            continue
        verdicts = read_record(record, Weights, "weights", WEIGHTS_SCHEMA).verdicts
        if losses := [loss for verdict in verdicts for loss in verdict.losses]:
            yield _lost_impressions(losses)._replace(pool=name)
        elif reason := next((each.reason for each in verdicts if each.reason in FAULTS), None):
            yield Diagnosis(
                "bad_draws", "No verdict can come", sentence(NO_VERDICT[reason]), REPAIRS[reason], pool=name
            )


def _lost_impressions(losses: list[Loss]) -> Diagnosis:
    loss = max(losses, key=lambda each: each.share)
    days = f"on {loss.since}" if loss.since == loss.until else f"from {loss.since} to {loss.until}"
    others = f" The same goes for {counted(len(losses) - 1, 'other line')}." * (len(losses) > 1)
    return Diagnosis(
        "lost_impressions",
        "Some of a line's impressions are missing",
        f"The line {loss.line} was logged about {percent(loss.share)} less often than it was drawn, {days}. "
        f"That can make it seem better than it is, so its slot gets no verdict.{others}",
        "See whether its page is slower, fails, or is hidden by an ad blocker before the impression is logged. "
        "Once that is mended, `exclude` those days or reset the pool. Or retire the line.",
    )
