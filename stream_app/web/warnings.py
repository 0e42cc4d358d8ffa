"""What looks wrong in a running service. The page shows these, and alerts and notifications follow the warnings."""

import math
from collections.abc import Callable, Iterator

from stream_app.events.mapping import matcher, outcome_patterns
from stream_app.settings.events import several
from stream_app.snapshots import SCHEMA, Weights
from stream_app.stages.account import LONGEST_HOLD
from stream_app.stages.arrivals import HOURS_KEPT, Arrivals, Series
from stream_app.stages.silence import Silence, is_weekend, silence_of
from stream_app.times import DAY, HOUR, MINUTE
from stream_app.web import diagnoses
from stream_app.web.diagnoses import EXAMPLES, Diagnosis, misspelling_of
from stream_app.web.formatting import ago, counted, percent, quoted, sentence, span
from stream_app.web.overview import Overview, read_record

CLOCK_LAG = 2 * MINUTE
RECENT_DAYS = 2
# Below these counts, chance would explain what is seen.
_ENOUGH_WINDOWS, _ENOUGH_OUTCOMES, _ENOUGH_FAULTS = 500, 50, 10
# A fault counts from these shares of records: over so many hours, or sooner if it is common.
_REJECTED_SHARES, _LATE_SHARES = {48: 0.01, 2: 0.05}, {48: 0.05}
# A fault has gone once so many more would have come at its former rate.
_MISSED_FAULTS, _SHORTEST_RESPITE = 7, 5 * MINUTE
# Even where one visitor in a hundred signs up, so many bring two links.
_VISITS_FOR_A_LINK = 1_500
_A_FEW, _NEARLY_ALL = 3, 0.9
# Someone who tries their own page seldom loads it more often.
_RELOADS = 30
_POOLS_COMPARED = 100
# Chance passes this with a probability under 2 exp(-16) (Chernoff), so even 10,000 pools raise no false warning.
_SURPRISE = 16.0
_HOLDOUT_TOLERANCE = 0.1
_VENDORS_TYPES = {"track", "identify", "page", "screen", "alias", "group"}
_REFUSALS = {
    "origin": ("came from a site that is not listed", "Add the site to `http.origins`."),
    "key": ("had no write key, or a wrong one", "Give the sender `http.write_key`."),
    "host": (
        "came through a proxy or by another name, and no keys are set",
        "Set `http.write_key` and `http.read_key`, and give the sender the first.",
    ),
}


def diagnose(overview: Overview) -> list[Diagnosis]:
    """Of every level. Causes come first, and what follows from one that was found is left out."""
    return [diagnosis for check in CHECKS.values() if (diagnosis := check(overview))]


def warnings_of(overview: Overview) -> list[Diagnosis]:
    return [diagnosis for diagnosis in diagnose(overview) if diagnosis.level == "warning"]


def is_share_off(held_out: int, windows: int, expected: float) -> bool:
    if not windows or abs(held_out / windows - expected) <= _HOLDOUT_TOLERANCE * min(expected, 1 - expected):
        return False
    sides = ((held_out, expected), (windows - held_out, 1 - expected))
    if any(count and not share for count, share in sides):
        return min(count for count, share in sides if not share) >= _ENOUGH_FAULTS
    return sum(count * math.log(count / windows / share) for count, share in sides if count) > _SURPRISE


def _not_ready(overview: Overview) -> Diagnosis | None:
    health = overview.health
    if health.live and health.ready:
        return None
    advice = "What it shows may be out of date. Its log says more."
    return Diagnosis("not_ready", "This process is not ready", sentence(health.reason or "it gives no reason"), advice)


def _clock_behind(overview: Overview) -> Diagnosis | None:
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


def _posts_refused(overview: Overview) -> Diagnosis | None:
    now, records = overview.health.now, overview.arrivals.of(Arrivals.RECORDS)
    recent = [each for each in overview.health.refused.items() if now - each[1].last < DAY]
    if not recent:
        return None
    cause, refused = max(recent, key=lambda each: (now - each[1].last < HOUR, each[1].count))
    # Strangers try any open port, so a few refusals mean nothing while events come.
    if overview.account.read and refused.count < _ENOUGH_FAULTS:
        return None
    fault, advice = _REFUSALS[cause]
    site = f" The last was from {quoted(refused.origin)}." if refused.origin else ""
    detail = f"{counted(refused.count, 'request')} {fault}, most recently {ago(refused.last, now)}.{site}"
    example = f'origins = ["{refused.origin}"]' if cause == "origin" and refused.origin else ""
    found = Diagnosis("posts_refused", "Events are being turned away", detail, advice, example)
    if records.last > refused.last and now - refused.last > _SHORTEST_RESPITE:
        return found._replace(level="past", detail=f"{detail} Events have been accepted since.")
    matters = not records.within(2, now) or refused.count >= 0.05 * records.within(HOURS_KEPT, now)
    return _warning_if(matters, found)


def _rejections(overview: Overview) -> Diagnosis | None:
    found = []
    for kind, reason, count, series, is_over in _spells(overview, "rejected", _REJECTED_SHARES):
        diagnosis = diagnoses.rejected_records(reason, count, kind)
        if is_over:
            when = ago(series.last, overview.health.now)
            detail = f"{counted(count, 'record')} could not be used ({reason}), but that stopped {when}."
            diagnosis = diagnosis._replace(level="past", detail=detail)
        found.append((not is_over, count, diagnosis))
    return max(found)[2] if found else None


def _no_impressions(overview: Overview) -> Diagnosis | None:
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
    return _warning_if(
        is_slip or overview.health.clock - arrivals.since > DAY, diagnoses.no_impressions(wanted, seen, setting)
    )


def _mistyped_pool(overview: Overview) -> Diagnosis | None:
    rules, surveyed = overview.rules, overview.surveyed

    def latest_impression(name: str) -> int:
        return surveyed.of(name).last_due - rules.pool(name).window - rules.pool(name).grace

    undeclared = sorted(surveyed.pools.keys() - rules.pools.keys(), key=lambda name: (-surveyed.pools[name].open, name))
    live = [name for name, pool in rules.pools.items() if not pool.archived]
    idle = sorted(live, key=latest_impression)[:_POOLS_COMPARED] if undeclared else []
    for declared in idle:
        if not (seen := misspelling_of(declared, undeclared[:_POOLS_COMPARED])):
            continue
        lines, windows = rules.pools[declared].declared_lines, surveyed.pools[seen]
        first_impression = windows.first_due - rules.defaults.window - rules.defaults.grace
        took_its_place = not surveyed.of(declared).open or (
            windows.open >= _ENOUGH_FAULTS and latest_impression(declared) <= first_impression
        )
        # A pool with lines of its own is another page, whatever its name.
        if took_its_place and (not lines or surveyed.lines(seen).keys() & lines):
            return diagnoses.mistyped_pool(seen, declared, windows.open)
    return None


def _impressions_stopped(overview: Overview) -> Diagnosis | None:
    arrivals, pools = overview.arrivals, overview.rules.pools.values()
    if pools and all(pool.archived for pool in pools):
        return None
    silence = silence_of(arrivals.of(Arrivals.IMPRESSIONS), arrivals.since, overview.health.clock)
    advice = "Check the page's logging, and whatever carries its events here."
    return silence and _of_silence("impressions_stopped", "Impressions", silence, advice)


def _outcome_names(overview: Overview) -> Diagnosis | None:
    rules, arrivals = overview.rules, overview.arrivals
    outcomes, others = arrivals.named("outcome"), arrivals.named("other")
    in_pools = {name for pool in rules.every_pool for name in pool.outcomes or ()}
    patterns = outcome_patterns(rules)
    # Native outcomes are known by their type, so only a pool's list of names applies to them.
    missing = [each for each in patterns if (others or each in in_pools) and not any(map(matcher([each]), outcomes))]
    missing = [each for each in missing if not any(map(matcher([each]), others))]
    unused = {name: count for name, count in (outcomes | others).items() if not matcher(patterns)(name)}
    for name in missing[:_POOLS_COMPARED]:
        if misspelling_of(name, unused):
            return diagnoses.wrong_outcome_names("outcomes" if name in in_pools else "events.outcomes", [name], unused)
    if not outcomes and (nameless := arrivals.of(Arrivals.OUTCOMES).total) >= _A_FEW:
        listing = [rules.pool(name).outcomes for name in overview.surveyed.pools]
        if listing and all(listing):
            return diagnoses.nameless_outcomes(nameless, sorted(in_pools))
    if sum(unused.values()) < _A_FEW or not overview.surveyed.total.open:
        return None
    # A rare outcome, such as a purchase, may simply not have happened yet.
    for name, windows in overview.surveyed.pools.items():
        wanted = rules.pool(name).outcomes
        if wanted and set(wanted) <= set(missing) and not windows.with_outcome:
            is_sure = windows.settling + _closed_lately(overview) >= _ENOUGH_WINDOWS
            return _warning_if(is_sure, diagnoses.wrong_outcome_names("outcomes", wanted, unused))
    if others and not overview.ever.count(kind="outcome") and len(missing) == len(patterns):
        is_sure = not patterns or (_ripe_windows(overview) >= _ENOUGH_WINDOWS and _has_seen_a_working_day(overview))
        return _warning_if(is_sure, diagnoses.wrong_outcome_names("events.outcomes", patterns, others))
    return None


def _outcomes_stopped(overview: Overview) -> Diagnosis | None:
    if overview.ever.count(kind="outcome", fate="read"):
        if not (silence := _silence_beside_impressions(overview, Arrivals.OUTCOMES)):
            return None
        return _of_silence(
            "outcomes_stopped", "Outcomes", silence, f"Check what sends them. {_what_is_lost(silence)}".strip()
        )
    if _ripe_windows(overview) < _ENOUGH_WINDOWS or _outcome_names(overview):
        return None
    detail = f"{overview.ever.count(kind='impression', fate='read'):,} impressions have come, and not one outcome."
    advice = "Send an event whenever someone uses the product."
    found = Diagnosis("outcomes_stopped", "Outcomes are not coming", detail, advice, EXAMPLES["outcome"])
    return _warning_if(_has_seen_a_working_day(overview), found)


def _no_links(overview: Overview) -> Diagnosis | None:
    arrivals = overview.arrivals
    keys = (Arrivals.LINKS, Arrivals.BY_USER, Arrivals.OUTCOMES, Arrivals.IMPRESSIONS)
    time = arrivals.of(Arrivals.RECORDS).last
    links, by_user, outcomes, impressions = (arrivals.of(key).within(HOURS_KEPT, time) for key in keys)
    if not impressions or by_user < max(outcomes / 2, _A_FEW):
        return None
    # Someone's test of one link does not show that the site sends them.
    if links <= 1 + impressions // (10 * _VISITS_FOR_A_LINK) and by_user >= _ENOUGH_FAULTS * links:
        is_sure = (impressions >= _VISITS_FOR_A_LINK and by_user >= _ENOUGH_OUTCOMES) or _none_matches(overview)
        return _warning_if(is_sure, diagnoses.no_links(by_user, links))
    if _silence_beside_impressions(overview, Arrivals.OUTCOMES):
        return None
    silence = _silence_beside_impressions(overview, Arrivals.LINKS)
    advice = "New users' outcomes cannot find the page that they saw. Check what sends a link at sign-up."
    return silence and _of_silence("no_links", "Links", silence, advice)


def _outcomes_unmatched(overview: Overview) -> Diagnosis | None:
    if not _none_matches(overview) or _outcome_names(overview) or _no_links(overview):
        return None
    outcomes = overview.lately(RECENT_DAYS).count(kind="outcome", fate="read")
    if overview.surveyed.total.signed_up:
        cause = "Visitors do sign up, so compare the `user` of a link with that of an outcome."
    else:
        cause = "An outcome needs the impression's `visitor`, or a `user` that a link ties to that `visitor`."
    detail = f"{outcomes:,} outcomes have come lately, and none counts in a window."
    advice = f"{cause} If they agree, look at its `pool` and `time`. `stream-app check` says which is at fault."
    return Diagnosis("outcomes_unmatched", "Outcomes never match", detail, advice)


def _late_events(overview: Overview) -> Diagnosis | None:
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


def _one_visitor(overview: Overview) -> Diagnosis | None:
    ever = overview.ever
    windows = overview.surveyed.total.open + ever.count(kind="impression", fate="used")
    impressions = ever.count(kind="impression", fate="read") - ever.count(kind="impression", fate="excluded")
    if not 0 < windows <= _A_FEW or impressions < _RELOADS * windows:
        return None
    return diagnoses.one_visitor(impressions, windows)


def _returning(overview: Overview) -> Diagnosis | None:
    recent = overview.lately(7)
    returning = recent.count(kind="impression", reason="returning")
    impressions = returning + recent.count(kind="impression", fate="used")
    if impressions < _ENOUGH_WINDOWS / 5 or returning < _NEARLY_ALL * impressions or _one_visitor(overview):
        return None
    return diagnoses.mostly_returning(returning, impressions)


def _holdout_share(overview: Overview) -> Diagnosis | None:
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
    others = f" The same goes for {counted(len(off) - 1, 'other pool')}." if len(off) > 1 else ""
    return Diagnosis(
        "holdout_share",
        "The holdout's share is off",
        f"In {name}, {percent(pools[name].holdout / pools[name].open)} of {pools[name].open:,} open windows are "
        f"held out, and the settings say {percent(settings(name).holdout)}.{others}",
        "Lift may mislead. Check that every page logs `holdout`, or set it to 0 if pages are not drawn here.",
    )


def _lost_impressions(overview: Overview) -> Diagnosis | None:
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
    others = f" The same goes for {counted(len(found) - 1, 'other line')}." if len(found) > 1 else ""
    return Diagnosis(
        "lost_impressions",
        "Some of a line's impressions are missing",
        f"In {name}, the line {loss.line} was logged about {percent(loss.share)} less often than it was drawn, {days}. "
        f"That can make it seem better than it is, so its slot gets no verdict.{others}",
        "See whether its page is slower, fails, or is hidden by an ad blocker before the impression is logged. "
        "Once that is mended, `exclude` those days or reset the pool. Or retire the line.",
    )


def _warning_if(is_sure: bool, diagnosis: Diagnosis) -> Diagnosis:
    return diagnosis if is_sure else diagnosis._replace(level="notice")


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
            if count >= (1 if is_first_try else _ENOUGH_FAULTS) and count >= share * good.within(hours, series.last):
                read_since = records.total - series.read_by_then
                read_meanwhile = max(count, records.within(hours, series.last) - read_since)
                is_over = read_since * count / read_meanwhile >= _MISSED_FAULTS and good.last > series.last
                yield kind, reason, count, series, is_over and now - series.last >= _SHORTEST_RESPITE
                break


def _silence_beside_impressions(overview: Overview, key: str) -> Silence | None:
    """Up to the last impression only: when both stop, the cause is with those."""
    arrivals = overview.arrivals
    impressions = arrivals.of(Arrivals.IMPRESSIONS)
    return silence_of(arrivals.of(key), arrivals.since, min(overview.health.clock, impressions.last), impressions)


def _what_is_lost(silence: Silence) -> str:
    if not silence.is_stop:
        return ""
    if silence.length_ms >= LONGEST_HOLD:
        return "Windows are closing with no reward, so list their days in `exclude`."
    return (
        f"No window closes meanwhile, for up to {span(LONGEST_HOLD)}. Nothing is lost if you send the missing ones "
        "within a day of the first that comes again."
    )


def _of_silence(name: str, events: str, silence: Silence, advice: str) -> Diagnosis:
    usual = f" Such a stretch has brought about {silence.usual:,} before." if silence.usual else ""
    detail = f"None has come for {span(silence.length_ms)}.{usual}"
    if silence.is_stop:
        return Diagnosis(name, f"{events} have stopped", detail, advice)
    advice = f"If this is just a night or a day off, nothing is wrong. Otherwise: {advice[0].lower()}{advice[1:]}"
    return Diagnosis(name, f"{events} may have stopped", detail, advice, level="notice")


def _none_matches(overview: Overview) -> bool:
    """But for someone's test, perhaps, among thousands of windows."""
    recent, ripe = overview.lately(RECENT_DAYS), _ripe_windows(overview)
    if recent.count(kind="outcome", fate="read") < _ENOUGH_OUTCOMES or ripe < _ENOUGH_WINDOWS:
        return False
    return overview.surveyed.total.with_outcome + recent.count(kind="outcome", fate="used") <= (
        ripe > 20 * _ENOUGH_WINDOWS
    )


def _has_seen_a_working_day(overview: Overview) -> bool:
    return not is_weekend(overview.arrivals.since, overview.health.clock)


def _closed_lately(overview: Overview) -> int:
    return overview.lately(15).count(kind="impression", fate="used")


def _ripe_windows(overview: Overview) -> int:
    """Those lately closed, and those of each pool that has had one open long enough for an outcome to count."""
    ripe = overview.lately(RECENT_DAYS).count(kind="impression", fate="used")
    for name, windows in overview.surveyed.pools.items():
        pool = overview.rules.pool(name)
        counting_since = windows.first_due - pool.grace - pool.window + pool.after
        if overview.health.clock >= counting_since + min(DAY, (pool.window - pool.after) // 2):
            ripe += windows.open
    return ripe


CHECKS: dict[str, Callable[[Overview], Diagnosis | None]] = {
    "not_ready": _not_ready,
    "clock_behind": _clock_behind,
    "posts_refused": _posts_refused,
    "rejections": _rejections,
    "no_impressions": _no_impressions,
    "mistyped_pool": _mistyped_pool,
    "impressions_stopped": _impressions_stopped,
    "outcome_names": _outcome_names,
    "outcomes_stopped": _outcomes_stopped,
    "no_links": _no_links,
    "outcomes_unmatched": _outcomes_unmatched,
    "outcomes_late": _late_events,
    "holdout_share": _holdout_share,
    "lost_impressions": _lost_impressions,
    "one_visitor": _one_visitor,
    "returning": _returning,
}
WARNINGS = [name for name in CHECKS if name not in ("one_visitor", "returning")]
"""The labels of the metric. The last two checks only ever give a notice."""
