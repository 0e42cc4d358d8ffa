"""What the records of a model gain from its place among the phases, which the model does not know."""

from collections.abc import Iterable
from typing import Any

import msgspec

from stream_app.results import OverallResult, PhaseResult, Results, overall_result, phase_result, results_of
from stream_app.settings.merging import patched
from stream_app.snapshots import Overall, PageLine, Weights, read_weights
from stream_app.stages.generations import Generation
from stream_app.stages.phases import PoolKey, first_control
from stream_app.stages.status import SCHEMA
from stream_app.times import format_time

Record = dict[str, Any]
RESULT_PREFIX = "result/"


class ResultRecord(msgspec.Struct, tag_field="kind", tag="result"):
    """On `status`: of a phase that has ended, or of the overall holdout. A phase in force has its weights record."""

    version: int
    phase: PhaseResult | None = None
    overall: OverallResult | None = None
    schema: int = SCHEMA


def result_key(key: PoolKey) -> str:
    return RESULT_PREFIX + (f"{key.salt}/{key.pool}" if key.pool else "overall")


def phase_keys(key: PoolKey, generation: Generation) -> Record:
    """Of a weights record."""
    timeline, salt, overall = generation.timeline(key.pool), generation.salt_of(key), generation.rules.overall
    # A phase ends in the millisecond after the change that ended it, and people know the time of the change.
    spans = timeline.periods(salt, generation.salt_of(key.at(None)))
    periods = [[format_time(time - 1) if time and time > 1 else None for time in span] for span in spans]
    keys = {"phase": phase.number if (phase := timeline.phase(salt)) else 0, "salt": salt, "periods": periods}
    if not overall:
        return keys
    page = first_control(timeline, generation.rules.pool(key.name))
    lines = [PageLine(line, slot, text) for line, (slot, text) in page.items()]
    return keys | {"overall": msgspec.to_builtins(Overall(overall.holdout, lines or None, timeline.began_at_random))}


def result_record(key: PoolKey, weights: Record, table: Record, generation: Generation) -> ResultRecord:
    if not key.pool:
        began = format_time(generation.overall_from) if generation.overall_from else None
        return ResultRecord(weights["version"], overall=overall_result(read_weights(weights), began))
    result, phase = phase_result(read_weights(weights)), generation.phase_of(key)
    result.settings = table | {
        "lines": {name: patched(line, {"text": None}) for name, line in table.get("lines", {}).items()}
    }
    result.is_undone = bool(phase and phase.is_undone)
    return ResultRecord(weights["version"], result)


def gathered(in_force: Iterable[Weights], records: Iterable[ResultRecord]) -> Results:
    """For a moment after a change, a phase may have both. Its result record is then the one that is kept."""
    phases, overall = {(each.pool, each.salt): phase_result(each) for each in in_force}, None
    for record in records:
        phases |= {(record.phase.pool, record.phase.salt): record.phase} if record.phase else {}
        overall = record.overall or overall
    return results_of(phases.values(), overall)
