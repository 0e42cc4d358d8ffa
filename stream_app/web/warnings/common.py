"""What the checks share."""

from stream_app.stages.bookkeeper.silence import Silence
from stream_app.wording.diagnoses import Diagnosis
from stream_app.wording.formatting import span

RECENT_DAYS = 2
# Below these counts, chance would explain what is seen.
ENOUGH_WINDOWS, ENOUGH_OUTCOMES, ENOUGH_FAULTS = 500, 50, 10
A_FEW, NEARLY_ALL = 3, 0.9
POOLS_COMPARED = 100


def warning_if(is_sure: bool, diagnosis: Diagnosis) -> Diagnosis:
    return diagnosis if is_sure else diagnosis._replace(level="notice")


def of_silence(name: str, events: str, silence: Silence, advice: str) -> Diagnosis:
    usual = f" Such a stretch has brought about {silence.usual:,} before." if silence.usual else ""
    detail = f"None has come for {span(silence.length_ms)}.{usual}"
    if silence.is_stop:
        return Diagnosis(name, f"{events} have stopped", detail, advice)
    advice = f"If this is just a night or a day off, nothing is wrong. Otherwise: {advice[0].lower()}{advice[1:]}"
    return Diagnosis(name, f"{events} may have stopped", detail, advice, level="notice")
