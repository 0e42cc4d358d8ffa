"""What a change does to the pools' phases, once its draft says which salt each pool is to have."""

from typing import Any

from msgspec.structs import replace

from stream_app.changes.drafting import Draft
from stream_app.stages.generations import UNDO_WITHIN, Generation, packed, unpacked
from stream_app.stages.phases import Phase, PoolKey, Timeline, first_control


def with_phases(generation: Generation, draft: Draft) -> Generation:
    latest, timelines = draft.latest, dict(draft.latest.timelines)
    ended = _still_running(latest, generation.time)
    for pool in sorted({*latest.salts, *generation.salts}):
        was, salt = latest.salts.get(pool, 0), generation.salts.get(pool, 0)
        if was != salt:
            ends = latest.timeline(pool).ends
            # What arrived in this very millisecond is the old phase's, and each phase has a moment of its own.
            end = max(generation.time, ends[-1][0] if ends else 0) + 1
            if not ends and pool in draft.returning:
                # No start of this phase is on record, so the open windows may be from before it. They go back too.
                end = 1
            timelines[pool] = replace(_kept(draft, pool, salt), ends=[*ends, (end, was)])
            ended[PoolKey(pool, was).name] = latest.rules.table(pool)
            ended.pop(PoolKey(pool, salt).name, None)
    return replace(generation, timelines=timelines, ended=packed(ended) if ended else b"")


def _kept(draft: Draft, pool: str, salt: int) -> Timeline:
    now = draft.latest.timeline(pool)
    if then := draft.returning.get(pool):
        is_same_pool = then.phases[0].salt == now.phases[0].salt
        since = [replace(each, is_undone=True) for each in now.phases if is_same_pool and not then.phase(each.salt)]
        return replace(then, phases=[*then.phases, *since])
    if pool in draft.latest.removed:
        return Timeline([Phase(1, salt)])
    phases = [*now.phases, Phase(now.phases[-1].number + 1, salt)]
    settings, held = draft.latest.rules.pool(pool), draft.holdings[pool]
    if (page := first_control(now, settings)) or not settings.ship:
        return replace(now, phases=phases, first_control=page)
    # Its next control will be a winner, and the overall holdout must never get one.
    lines = {line: settings.line(line) for line in settings.declared_lines or sorted(held.lines)}
    page = {name: (settings.slot_of.get(name), line.text) for name, line in lines.items() if not line.retired}
    return Timeline(phases, first_control=page, began_at_random=True)


def _still_running(latest: Generation, now: int) -> dict[str, Any]:
    """The time allowed for an undo also covers any time for which windows were held open."""

    def runs_out(name: str) -> int:
        key, rules = PoolKey.of(name), latest.rules
        end = max(time for time, salt in latest.timelines[key.pool].ends if salt == key.salt)
        window = max(rules.pool(each).window for each in (name, *rules.derived_from(name)))
        return end + window + rules.pool(name).grace + UNDO_WITHIN

    return (
        {name: table for name, table in unpacked(latest.ended).items() if now <= runs_out(name)} if latest.ended else {}
    )
