"""Checks that outcomes come, and find their windows."""

from stream_app.events.mapping import matcher, outcome_patterns
from stream_app.stages.arrivals import HOURS_KEPT, Arrivals
from stream_app.stages.bookkeeper.silence import Silence, is_weekend, silence_of
from stream_app.stages.bookkeeper.stage import LONGEST_HOLD
from stream_app.times import DAY
from stream_app.web.overview import Overview
from stream_app.web.warnings.common import (
    A_FEW,
    ENOUGH_FAULTS,
    ENOUGH_OUTCOMES,
    ENOUGH_WINDOWS,
    POOLS_COMPARED,
    RECENT_DAYS,
    of_silence,
    warning_if,
)
from stream_app.wording import diagnoses
from stream_app.wording.diagnoses import EXAMPLES, Diagnosis, misspelling_of
from stream_app.wording.formatting import span

# Even where one visitor in a hundred signs up, so many bring two links.
_VISITS_FOR_A_LINK = 1_500


def outcome_names(overview: Overview) -> Diagnosis | None:
    rules, arrivals = overview.rules, overview.arrivals
    outcomes, others = arrivals.named("outcome"), arrivals.named("other")
    in_pools = {name for pool in rules.every_pool for name in pool.outcomes or ()}
    patterns = outcome_patterns(rules)
    # Native outcomes are known by their type, so only a pool's list of names applies to them.
    missing = [each for each in patterns if (others or each in in_pools) and not any(map(matcher([each]), outcomes))]
    missing = [each for each in missing if not any(map(matcher([each]), others))]
    unused = {name: count for name, count in (outcomes | others).items() if not matcher(patterns)(name)}
    for name in missing[:POOLS_COMPARED]:
        if misspelling_of(name, unused):
            return diagnoses.wrong_outcome_names("outcomes" if name in in_pools else "events.outcomes", [name], unused)
    if not outcomes and (nameless := arrivals.of(Arrivals.OUTCOMES).total) >= A_FEW:
        listing = [rules.pool(name).outcomes for name in overview.surveyed.pools]
        if listing and all(listing):
            return diagnoses.nameless_outcomes(nameless, sorted(in_pools))
    if sum(unused.values()) < A_FEW or not overview.surveyed.total.open:
        return None
    # A rare outcome, such as a purchase, may simply not have happened yet.
    for name, windows in overview.surveyed.pools.items():
        wanted = rules.pool(name).outcomes
        if wanted and set(wanted) <= set(missing) and not windows.with_outcome:
            is_sure = windows.settling + _closed_lately(overview) >= ENOUGH_WINDOWS
            return warning_if(is_sure, diagnoses.wrong_outcome_names("outcomes", wanted, unused))
    if others and not overview.ever.count(kind="outcome") and len(missing) == len(patterns):
        is_sure = not patterns or (_ripe_windows(overview) >= ENOUGH_WINDOWS and _has_seen_a_working_day(overview))
        return warning_if(is_sure, diagnoses.wrong_outcome_names("events.outcomes", patterns, others))
    return None


def outcomes_stopped(overview: Overview) -> Diagnosis | None:
    if overview.ever.count(kind="outcome", fate="read"):
        if not (silence := _silence_beside_impressions(overview, Arrivals.OUTCOMES)):
            return None
        return of_silence(
            "outcomes_stopped", "Outcomes", silence, f"Check what sends them. {_what_is_lost(silence)}".strip()
        )
    if _ripe_windows(overview) < ENOUGH_WINDOWS or outcome_names(overview):
        return None
    detail = f"{overview.ever.count(kind='impression', fate='read'):,} impressions have come, and not one outcome."
    advice = "Send an event whenever someone uses the product."
    found = Diagnosis("outcomes_stopped", "Outcomes are not coming", detail, advice, EXAMPLES["outcome"])
    return warning_if(_has_seen_a_working_day(overview), found)


def no_links(overview: Overview) -> Diagnosis | None:
    arrivals = overview.arrivals
    keys = (Arrivals.LINKS, Arrivals.BY_USER, Arrivals.OUTCOMES, Arrivals.IMPRESSIONS)
    time = arrivals.of(Arrivals.RECORDS).last
    links, by_user, outcomes, impressions = (arrivals.of(key).within(HOURS_KEPT, time) for key in keys)
    if not impressions or by_user < max(outcomes / 2, A_FEW):
        return None
    # Someone's test of one link does not show that the site sends them.
    if links <= 1 + impressions // (10 * _VISITS_FOR_A_LINK) and by_user >= ENOUGH_FAULTS * links:
        is_sure = (impressions >= _VISITS_FOR_A_LINK and by_user >= ENOUGH_OUTCOMES) or _none_matches(overview)
        return warning_if(is_sure, diagnoses.no_links(by_user, links))
    if _silence_beside_impressions(overview, Arrivals.OUTCOMES):
        return None
    silence = _silence_beside_impressions(overview, Arrivals.LINKS)
    advice = "New users' outcomes cannot find the page that they saw. Check what sends a link at sign-up."
    return silence and of_silence("no_links", "Links", silence, advice)


def outcomes_unmatched(overview: Overview) -> Diagnosis | None:
    if not _none_matches(overview) or outcome_names(overview) or no_links(overview):
        return None
    outcomes = overview.lately(RECENT_DAYS).count(kind="outcome", fate="read")
    if overview.surveyed.total.signed_up:
        cause = "Visitors do sign up, so compare the `user` of a link with that of an outcome."
    else:
        cause = "An outcome needs the impression's `visitor`, or a `user` that a link ties to that `visitor`."
    detail = f"{outcomes:,} outcomes have come lately, and none counts in a window."
    advice = f"{cause} If they agree, look at its `pool` and `time`. `stream-app check` says which is at fault."
    return Diagnosis("outcomes_unmatched", "Outcomes never match", detail, advice)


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


def _none_matches(overview: Overview) -> bool:
    """But for someone's test, perhaps, among thousands of windows."""
    recent, ripe = overview.lately(RECENT_DAYS), _ripe_windows(overview)
    if recent.count(kind="outcome", fate="read") < ENOUGH_OUTCOMES or ripe < ENOUGH_WINDOWS:
        return False
    return overview.surveyed.total.with_outcome + recent.count(kind="outcome", fate="used") <= (
        ripe > 20 * ENOUGH_WINDOWS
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
