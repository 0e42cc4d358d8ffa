"""Checks that the process is well, and that what is sent to it gets in, and in time."""

from collections.abc import Iterator

from stream_app.stages.arrivals import HOURS_KEPT, Arrivals, Series
from stream_app.stages.fates import JUNK_PROPENSITIES
from stream_app.times import DAY, HOUR, MINUTE
from stream_app.web.overview import Overview
from stream_app.web.warnings.common import ENOUGH_FAULTS, RECENT_DAYS, warning_if
from stream_app.wording import diagnoses
from stream_app.wording.diagnoses import Diagnosis
from stream_app.wording.formatting import ago, counted, quoted, sentence, span

CLOCK_LAG = 2 * MINUTE
# A fault counts from these shares of records: over so many hours, or sooner if it is common.
_REJECTED_SHARES, _LATE_SHARES = {48: 0.01, 2: 0.05}, {48: 0.05}
# A fault has gone once so many more would have come at its former rate.
_MISSED_FAULTS, _SHORTEST_RESPITE = 7, 5 * MINUTE
_REFUSALS = {
    "origin": (
        "came from a site that is not listed",
        "If it is yours, allow it under Edit, then Site, or `apply` a file that has it in `events.sites`. "
        "`http.origins` does the same, but takes a restart.",
    ),
    "key": ("had no write key, or a wrong one", "Give the sender `http.write_key`."),
    "host": (
        "came through a proxy or by another name, and no keys are set",
        "Set `http.write_key` and `http.read_key`, and give the sender the first.",
    ),
}


def not_ready(overview: Overview) -> Diagnosis | None:
    health = overview.health
    if health.live and health.ready:
        return None
    advice = "What it shows may be out of date. Its log says more."
    return Diagnosis("not_ready", "This process is not ready", sentence(health.reason or "it gives no reason"), advice)


def clock_behind(overview: Overview) -> Diagnosis | None:
    lag, holding = overview.clock_lag, overview.health.holding
    if not (holding if lag is None else lag > CLOCK_LAG):
        return None
    if lag and overview.health.is_resuming:
        detail = f"The service was stopped for {span(lag)}, or the machine's clock leapt that far."
        advice = "Events are taken as usual. Results catch up within 15 minutes, which gives senders time to retry."
        return Diagnosis("clock_behind", "Catching up after a stop", detail, advice, level="notice")
    detail = "The clock has not started." if lag is None else f"The sources have been read only up to {span(lag)} ago."
    return Diagnosis(
        "clock_behind",
        "The clock is behind",
        detail + (f" It is held back by {holding.rstrip('.')}." if holding else ""),
        "No window closes past that moment. Nothing is lost while it waits.",
    )


def posts_refused(overview: Overview) -> Diagnosis | None:
    now, records = overview.health.now, overview.arrivals.of(Arrivals.RECORDS)
    recent = [each for each in overview.health.refused.items() if now - each[1].last < DAY]
    recent = [each for each in recent if each[0] != "origin" or each[1].origin not in overview.rules.events.sites]
    if not recent:
        return None
    cause, refused = max(recent, key=lambda each: (now - each[1].last < HOUR, each[1].count))
    # Strangers try any open port, so a few refusals mean nothing while events come.
    if overview.account.read and refused.count < ENOUGH_FAULTS:
        return None
    fault, advice = _REFUSALS[cause]
    site = f" The last was from {quoted(refused.origin)}." if refused.origin else ""
    detail = f"{counted(refused.count, 'request')} {fault}, most recently {ago(refused.last, now)}.{site}"
    example = f'events.sites = ["{refused.origin}"]' if cause == "origin" and refused.origin else ""
    found = Diagnosis("posts_refused", "Events are being turned away", detail, advice, example)
    if records.last > refused.last and now - refused.last > _SHORTEST_RESPITE:
        return found._replace(level="past", detail=f"{detail} Events have been accepted since.")
    matters = not records.within(2, now) or refused.count >= 0.05 * records.within(HOURS_KEPT, now)
    return warning_if(matters, found)


def rejections(overview: Overview) -> Diagnosis | None:
    found = []
    for kind, reason, count, series, is_over in _spells(overview, "rejected", _REJECTED_SHARES):
        diagnosis = diagnoses.rejected_records(reason, count, kind)
        if is_over:
            when = ago(series.last, overview.health.now)
            detail = f"{counted(count, 'record')} could not be used ({reason}), but that stopped {when}."
            diagnosis = diagnosis._replace(level="past", detail=detail)
        found.append((not is_over, count, diagnosis))
    return max(found)[2] if found else _junk_propensities(overview)


def _junk_propensities(overview: Overview) -> Diagnosis | None:
    read = overview.lately(RECENT_DAYS).reasons(kind="impression", fate="read")
    junk = read[JUNK_PROPENSITIES.rpartition("|")[2]]
    return diagnoses.junk_propensities(junk) if junk >= max(ENOUGH_FAULTS, read.total() / 100) else None


def late_events(overview: Overview) -> Diagnosis | None:
    # A late repeat is only an old impression that was sent again.
    spells = [*_spells(overview, "unmatched", _LATE_SHARES), *_spells(overview, "excluded", _LATE_SHARES)]
    if not spells:
        return None
    kind, _, count, series, is_over = max(spells, key=lambda each: (not each[4], each[2]))
    detail = f"{counted(count, kind)} came too late to count."
    advice = "Send events sooner, or raise `grace` past their delay. Send history all together."
    found = Diagnosis("outcomes_late", "Events come late", detail, advice, 'grace = "7d"')
    if is_over:
        return found._replace(level="past", detail=f"{detail} That stopped {ago(series.last, overview.health.now)}.")
    return found


def _spells(overview: Overview, fate: str, shares: dict[int, float]) -> Iterator[tuple[str, str, int, Series, bool]]:
    """Each fault with this fate that was common within the last day, and whether it is over."""
    arrivals, now = overview.arrivals, overview.health.clock if overview.live else 0
    records = arrivals.of(Arrivals.RECORDS)
    of_kind = {"impression": Arrivals.IMPRESSIONS, "outcome": Arrivals.OUTCOMES, "link": Arrivals.LINKS}
    for key, series in arrivals.series.items():
        kind, _, reason = key.partition(f"|{fate}|")
        if not reason or now - series.last > DAY:
            continue
        good = arrivals.of(of_kind.get(kind, Arrivals.RECORDS))
        # A first try by hand is a few events, and there any rejection is news.
        is_first_try = not overview.ever.count(
            fate="read", **({"kind": kind} if kind in ("impression", "outcome") else {})
        )
        for hours, share in shares.items():
            count = series.within(hours, series.last)
            if count >= (1 if is_first_try else ENOUGH_FAULTS) and count >= share * good.within(hours, series.last):
                read_since = records.total - series.read_by_then
                read_meanwhile = max(count, records.within(hours, series.last) - read_since)
                is_over = read_since * count / read_meanwhile >= _MISSED_FAULTS and good.last > series.last
                yield kind, reason, count, series, is_over and now - series.last >= _SHORTEST_RESPITE
                break
