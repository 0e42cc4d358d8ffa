"""The health panel: it follows events from read to learned."""

from collections import Counter
from itertools import accumulate
from typing import NamedTuple

from stream_app.stages.fates import FATES
from stream_app.stages.status import DELAY_BUCKETS_MS
from stream_app.times import format_duration
from stream_app.web.formatting import counted, due, span
from stream_app.web.overview import OpenWindows, Overview
from stream_app.web.service import Health
from stream_app.web.warnings import RECENT_DAYS, Finding, warnings_of

_LISTED = 5
_MEANINGS = {
    "used": "closed a window, counted in one, or linked",
    "repeat": "seen again inside an open window",
    "duplicate": "an outcome's id, seen before",
    "unmatched": "an outcome that no window holds",
    "excluded": "bots, staff, or outside the audience",
    "ignored": "not an event of ours",
    "rejected": "could not be used",
    "pending": "waiting for a window to close or open",
}


class Bar(NamedTuple):
    label: str
    value: int
    part: float
    """Of the whole, or of the longest bar."""
    note: str = ""


class HealthPanel(NamedTuple):
    status: str
    summary: str
    warnings: list[Finding]
    read: int
    last_read: dict[str, int]
    windows: OpenWindows
    closed: int
    learned: int
    matched: int
    settled: int
    """Recent outcomes that were used or unmatched. 0 until windows close, when only the unmatched would be known."""
    account: list[Bar]
    delays: list[Bar]
    delays_are_provisional: bool
    most_within: str
    rejections: list[tuple[str, int]]
    process: Health
    lagging: list[tuple[tuple[str, int], int]]


def health_panel(overview: Overview, live: bool) -> HealthPanel:
    account, ever, recent = overview.account, overview.ever, overview.lately(RECENT_DAYS)
    warnings = warnings_of(overview)
    closed, matched = ever.count(kind="impression", fate="used"), recent.count(kind="outcome", fate="used")
    settled = matched + recent.count(kind="outcome", fate="unmatched")
    settled_delays = account.delays.counts
    delays = settled_delays if any(settled_delays) else overview.surveyed.first_outcome_delays
    healthy = "No warnings" if account.read or not live else "Waiting for events"
    return HealthPanel(
        status=counted(len(warnings), "warning") if warnings else healthy,
        summary=_summary(overview, closed),
        warnings=warnings,
        read=account.read,
        last_read={kind: time for kind in ("impression", "outcome") if (time := account.last_read.get(kind))},
        windows=overview.surveyed.total,
        closed=closed,
        learned=closed - ever.count(kind="observation"),
        matched=matched,
        settled=settled if recent.count(kind="impression", fate="used") else 0,
        account=[_fate(overview, fate) for fate in (*FATES, "pending")],
        delays=_delays(delays),
        delays_are_provisional=not any(settled_delays),
        most_within=_most_within(delays),
        rejections=ever.reasons(fate="rejected").most_common(_LISTED),
        process=overview.health,
        lagging=(+Counter(overview.health.lag)).most_common(_LISTED),
    )


def _summary(overview: Overview, closed: int) -> str:
    """Why nothing is moving, when the reason is not a fault."""
    windows, now = overview.surveyed.total, overview.health.now
    if not overview.account.read:
        return "No record has been read yet."
    if not overview.ever.count(kind="impression", fate="read"):
        return "Records have been read, but none was a usable impression. Check `events.impression`."
    if not windows.open:
        return "No window is open." if closed else "Impressions have been read; their windows will show in a moment."
    when = due(windows.first_due, now)
    if closed:
        return f"Weights move as windows close, and the next closes {when}."
    return f"Weights move only as windows close, and the first closes {when}."


def _fate(overview: Overview, fate: str) -> Bar:
    account = overview.account
    reasons = overview.ever.reasons(fate=fate) if fate in ("unmatched", "excluded", "ignored") else Counter()
    named = "; ".join(f"{reason}: {count:,}" for reason, count in reasons.most_common(_LISTED) if reason)
    return Bar(fate, getattr(account, fate), getattr(account, fate) / (account.read or 1), named or _MEANINGS[fate])


def _most_within(counts: list[int]) -> str:
    """The first bound that nine in ten meet, if any does."""
    so_far = zip(DELAY_BUCKETS_MS, accumulate(counts), strict=False)
    return next((span(bound) for bound, count in so_far if count >= 0.9 * sum(counts)), "")


def _delays(counts: list[int]) -> list[Bar]:
    if not any(counts):
        return []
    bounds = list(map(format_duration, DELAY_BUCKETS_MS))
    labels = [*(f"≤{bound}" for bound in bounds), f">{bounds[-1]}"]
    return [Bar(label, count, count / max(counts)) for label, count in zip(labels, counts, strict=True)]
