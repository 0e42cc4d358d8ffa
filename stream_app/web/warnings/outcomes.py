"""Checks that outcomes and links, which all pools share, go on coming."""

from stream_app.stages.arrivals import HOURS_KEPT, Arrivals
from stream_app.stages.bookkeeper.silence import Silence, silence_of
from stream_app.stages.bookkeeper.stage import LONGEST_HOLD
from stream_app.web.overview import Overview
from stream_app.web.warnings.common import of_silence
from stream_app.wording.diagnoses import Diagnosis
from stream_app.wording.formatting import span


def outcomes_stopped(overview: Overview) -> Diagnosis | None:
    if silence := _silence_beside_impressions(overview, Arrivals.OUTCOMES):
        advice = f"Check what sends them. {_what_is_lost(silence)}".strip()
        return of_silence("outcomes_stopped", "Outcomes", silence, advice)
    arrivals = overview.arrivals
    time = arrivals.of(Arrivals.RECORDS).last
    by_user, outcomes = (arrivals.of(key).within(HOURS_KEPT, time) for key in (Arrivals.BY_USER, Arrivals.OUTCOMES))
    if by_user > outcomes / 2 and (silence := _silence_beside_impressions(overview, Arrivals.LINKS)):
        advice = "New users' outcomes cannot find the page that they saw. Check what sends a link at sign-up."
        return of_silence("outcomes_unmatched", "Links", silence, advice)
    return None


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
