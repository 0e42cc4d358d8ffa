"""The health panel: it follows events from read to learned."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from stream_app.stages.fates import FATES
from stream_app.stages.status import DELAY_BUCKETS_MS
from stream_app.times import format_duration
from stream_app.web.overview import OpenWindows, Overview
from stream_app.web.service import Health
from stream_app.web.warnings import diagnose
from stream_app.web.warnings.common import RECENT_DAYS
from stream_app.wording.diagnoses import EXAMPLES, Diagnosis
from stream_app.wording.formatting import counted, due, span

_LISTED = 5
_MEANINGS = {
    "used": "closed a window, counted in one, or linked",
    "repeat": "seen again inside their window",
    "duplicate": "an outcome's id, seen before",
    "unmatched": "an outcome that no window holds",
    "excluded": "bots, staff, or otherwise left out",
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
    tone: str
    summary: str
    first_event: str
    warnings: list[Diagnosis]
    notices: list[Diagnosis]
    past: list[Diagnosis]
    read: int
    last_read: dict[str, int]
    windows: OpenWindows
    closed: int
    learned: int
    matched: int
    settled: int
    """Recent outcomes that were used or unmatched. 0 until windows close, when only the unmatched would be known."""
    have_outcomes_stopped: bool
    account: list[Bar]
    delays: list[Bar]
    delays_are_provisional: bool
    most_within: str
    rejections: list[tuple[str, int]]
    process: Health
    lagging: list[tuple[tuple[str, int], int]]


def health_panel(overview: Overview) -> HealthPanel:
    account, ever, recent = overview.account, overview.ever, overview.lately(RECENT_DAYS)
    found = diagnose(overview)
    warnings, notices, past = ([each for each in found if each.level == at] for at in ("warning", "notice", "past"))
    status, tone = _status(overview, len(warnings), len(notices))
    closed, matched = ever.count(kind="impression", fate="used"), recent.count(kind="outcome", fate="used")
    settled = matched + recent.count(kind="outcome", fate="unmatched")
    settled_delays = account.delays.counts
    delays = settled_delays if any(settled_delays) else overview.surveyed.first_outcome_delays
    return HealthPanel(
        status=status,
        tone=tone,
        summary=_summary(overview),
        first_event="" if account.read else EXAMPLES["impression"],
        warnings=warnings,
        notices=notices,
        past=past,
        read=account.read,
        last_read={kind: time for kind in ("impression", "outcome") if (time := account.last_read.get(kind))},
        windows=overview.surveyed.total,
        closed=closed,
        learned=closed - ever.count(kind="observation"),
        matched=matched,
        settled=settled if recent.count(kind="impression", fate="used") else 0,
        have_outcomes_stopped=any(each.name == "outcomes_stopped" for each in found),
        account=list(_fates(overview)),
        delays=_delays(delays),
        delays_are_provisional=not any(settled_delays),
        most_within=_most_within(delays),
        rejections=ever.reasons(fate="rejected").most_common(_LISTED),
        process=overview.health,
        lagging=(+Counter(overview.health.lag)).most_common(_LISTED),
    )


def _status(overview: Overview, warnings: int, notices: int) -> tuple[str, str]:
    """The words and the tone of the pill."""
    if warnings:
        return counted(warnings, "warning"), "warn"
    if notices:
        return f"{counted(notices, 'thing')} to check", "check"
    return ("No warnings", "fine") if overview.account.read or not overview.live else ("Waiting for events", "")


def _summary(overview: Overview) -> str:
    """Why nothing is moving, when the reason is not a fault."""
    windows, ever = overview.surveyed.total, overview.ever
    closed = ever.count(kind="impression", fate="used")
    if not overview.account.read:
        return (
            "No record has been read yet. Post events to `/events`, load a file with `stream-app send`, or on Kafka "
            "check the topics in `[[sources]]`. A first event may be as short as this:"
        )
    if not ever.count(kind="impression", fate="read"):
        if ever.count(kind="impression"):
            return "Impressions have come, but each was rejected or excluded. The reasons are below."
        return "Records have been read, but no impression yet. The page must log one when it shows the copy."
    if not windows.open:
        return "No window is open." if closed else "Impressions have been read; their windows will show in a moment."
    if closed or windows.settling:
        return "Weights move as windows end. A window counts as soon as it has ended, and settles for `grace` after."
    ends = (each.first_due - overview.rules.pool(name).grace for name, each in overview.surveyed.pools.items())
    return f"Results come as windows end, and the first ends {due(min(ends), overview.health.now)}."


def _fates(overview: Overview) -> Iterator[Bar]:
    account, ever = overview.account, overview.ever
    returning = ever.count(kind="impression", reason="returning")
    for fate in (*FATES, "pending"):
        count, reasons = getattr(account, fate), ever.reasons(fate=fate)
        if fate == "repeat":
            count -= reasons.pop("returning", 0)
        named = [
            f"{reason}: {each:,}" for reason, each in reasons.most_common(_LISTED) if reason and fate != "rejected"
        ]
        yield Bar(fate.capitalize(), count, count / (account.read or 1), "; ".join([_MEANINGS[fate], *named]))
        if fate == "repeat":
            yield Bar("Returning", returning, returning / (account.read or 1), "back after their trial had ended")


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
