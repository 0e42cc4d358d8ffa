"""What the checks share."""

from collections.abc import Mapping

from stream_app.stages.arrivals import Seen
from stream_app.stages.bookkeeper.silence import Silence
from stream_app.times import HOUR
from stream_app.wording.diagnoses import Diagnosis, misspelling_of
from stream_app.wording.formatting import span

RECENT_DAYS = 2
ENOUGH_FAULTS = 10


def warning_if(is_sure: bool, diagnosis: Diagnosis) -> Diagnosis:
    return diagnosis if is_sure else diagnosis._replace(level="notice")


def of_silence(name: str, events: str, silence: Silence, advice: str) -> Diagnosis:
    usual = f" Such a stretch has brought about {silence.usual:,} before." if silence.usual else ""
    detail = f"None has come for {span(silence.length_ms)}.{usual}"
    if silence.is_stop:
        return Diagnosis(name, f"{events} have stopped", detail, advice)
    advice = f"If this is just a night or a day off, nothing is wrong. Otherwise: {advice[0].lower()}{advice[1:]}"
    return Diagnosis(name, f"{events} may have stopped", detail, advice, level="notice")


def has_displaced(typo: Seen, right: Seen) -> bool:
    """Whether a name comes in place of the right one, which came only before it, or in someone's test, or never."""
    if typo.last < right.last:
        return False
    is_later = right.last <= typo.first and typo.count >= ENOUGH_FAULTS
    return is_later or typo.count >= ENOUGH_FAULTS * right.count


def misspelt(wanted: str, right: Seen, unused: Mapping[str, Seen]) -> tuple[str, bool] | None:
    """A misspelling of `wanted` that still comes, and whether that is surely a fault. Both might be meant."""
    if not (typo := misspelling_of(wanted, sorted(unused, key=lambda name: -unused[name].last))):
        return None
    is_sure = has_displaced(seen := unused[typo], right)
    return (typo, is_sure) if is_sure or (seen.count >= ENOUGH_FAULTS and seen.last > right.last - HOUR) else None
