"""What a change would cost. It may lose evidence if its author knows, and may never mix unlike evidence."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import asdict

from stream_app.changes.drafting import Draft
from stream_app.changes.holdings import Held
from stream_app.changes.proposal import Problem, Refused
from stream_app.events.mapping import matcher, outcome_patterns
from stream_app.model.sums.roster import digest
from stream_app.settings.events import EventSettings, several
from stream_app.settings.merging import Key
from stream_app.settings.pool import PoolSettings
from stream_app.settings.rules import Rules
from stream_app.stages.phases import Timeline
from stream_app.wording.formatting import counted

_UNDO = "you can undo that for 30 days"


class Loss(NamedTuple):
    problem: Problem
    pool: str | None = None


def find_losses(draft: Draft, rules: Rules, now: int) -> list[Loss]:
    """Also starts a phase in each pool whose evidence the new rules would give another meaning."""
    before, holdings = draft.latest.in_force, draft.holdings
    losses = [*_of_input(draft, before, rules), *_of_overall(draft, before, rules)]
    refusals: list[Problem] = []
    is_unsure = holdings.is_stale(now) or (holdings.is_partial and draft.via == "start")
    for pool in sorted({*holdings.pools, *before.pools, *draft.restoring, *draft.asked_for}):
        old, new, key = before.pool(pool), rules.pool(pool), ("pools", pool)
        is_afresh = draft.salts.get(pool) != draft.latest.salts.get(pool)
        if pool in draft.removing:
            if draft.is_in_use(pool):
                losses.append(Loss(Problem(key, _of_removal(holdings[pool], draft.latest.timeline(pool))), pool))
        elif pool in draft.restoring:
            refusals += _against_restoring(pool, draft.restoring[pool], new)
            # Where no start of the phase is on record, its open windows go back too.
            held = holdings[pool] if draft.latest.timeline(pool).ends else Held(holdings[pool].observations)
            if pool not in draft.latest.removed and held:
                losses.append(Loss(Problem(key, f"this leaves out the {_visitors(held)} who came since"), pool))
        elif pool not in draft.latest.removed and (old != new or is_afresh):
            held = holdings[pool]
            has_holdout = held.held_out or (is_unsure and old.holdout) or (before.overall and old.control)
            keys = _unlike(old, new, bool(has_holdout))
            if keys and (held or is_unsure):
                draft.start_phase(pool)
                is_afresh = True
            if is_afresh and (held or keys) and draft.via != "next":
                cause = _of_new_phase(keys, held)
                if "control" in keys and old.control and before.overall:
                    cause += ". The overall holdout keeps the first control page"
                losses.append(Loss(Problem((*key, *keys[:1]), cause), pool))
            if not is_afresh and len(lines := {*held.learned_lines, *new.slot_of}) > new.line_capacity:
                cause = f"it has {len(lines):,} lines and room for {new.line_capacity:,}: the rest are lost for good"
                losses.append(Loss(Problem(key, cause)))
            if not is_afresh:
                used = held.open_lines | held.learned_lines
                used |= {name for name, line in old.lines.items() if is_unsure and not line.retired}
                refusals += _of_texts(pool, old, new, held, used, draft.via == "undo")
    if is_unsure and (keys := before.defaults.unlike(rules.defaults)):
        cause = f"changing {_keys(keys)} would close the newest windows under other settings"
        losses.append(Loss(Problem(("defaults", keys[0]), cause)))
    if refusals:
        raise Refused("conflict" if draft.via == "undo" else "invalid", refusals)
    return losses


def _unlike(old: PoolSettings, new: PoolSettings, has_holdout: bool) -> list[str]:
    """The keys by which one's evidence is not the other's. The control is part of it once someone was held out."""
    has_new_control = has_holdout and set(old.control or ()) != set(new.control or ())
    return old.unlike(new) + ["control"] * has_new_control


def _of_new_phase(keys: list[str], held: Held) -> str:
    whose = f"Its {_visitors(held)} so far stay" if held else "Any visitors so far stay"
    cause = f"changing {_keys(keys)}" if keys else "this"
    return f"{cause} starts it afresh, in a new phase. {whose} in the results of the old one, and {_UNDO}"


def _of_removal(held: Held, timeline: Timeline) -> str:
    earlier = " in this phase, and the results of its other phases" * (len(timeline.phases) > 1)
    return f"removing it sets aside its {_visitors(held)}{earlier}; {_UNDO}"


def _of_overall(draft: Draft, before: Rules, rules: Rules) -> Iterator[Loss]:
    holdings = draft.holdings
    if not (old := before.overall) or not (holdings.has_open_windows or any(map(draft.is_in_use, holdings.pools))):
        return
    if not (new := rules.overall):
        yield Loss(Problem(("overall",), f"without it the overall holdout and its result end; {_UNDO}"))
    elif keys := old.unlike(new) + ["holdout"] * (old.holdout != new.holdout):
        yield Loss(Problem(("overall", keys[0]), f"changing {_keys(keys)} starts the overall result afresh; {_UNDO}"))


def _of_texts(
    pool: str, old: PoolSettings, new: PoolSettings, held: Held, used: set[str], is_undo: bool
) -> Iterator[Problem]:
    for name, line in new.lines.items():
        was = old.line(name)
        seen = held.text_digests.get(name) if was.text is None else digest(was.text)
        may_change = line.keep_evidence or (is_undo and was.keep_evidence)
        if name in used and seen and line.text is not None and digest(line.text) != seen and not may_change:
            yield Problem(
                ("pools", pool, "lines", name, "text"),
                f"the line {name!r} has new `text`, but visitors have seen the old; "
                "give the new text a new id, or set `keep_evidence = true` on the line",
            )


def _against_restoring(pool: str, then: PoolSettings, new: PoolSettings) -> Iterator[Problem]:
    if keys := _unlike(then, new, has_holdout=then.holdout > 0):
        yield Problem(("pools", pool), f"{_keys(keys)} changed since, so its old evidence would not fit")
    for name, line in new.lines.items():
        if then.line(name).text not in (None, line.text) and line.text is not None and not line.keep_evidence:
            yield Problem(("pools", pool, "lines", name, "text"), "it changed since, so the old evidence would not fit")


def _of_input(draft: Draft, before: Rules, rules: Rules) -> Iterator[Loss]:
    """A window whose outcomes are no longer read closes as a zero, and is learned from as if it were true."""
    holdings = draft.holdings
    readers = {source.topic: source for source in rules.sources}
    dropped = [
        each.topic for each in before.sources if each.topic in holdings.topics and readers.get(each.topic) != each
    ]
    still_counts = matcher(outcome_patterns(rules))
    uncounted = [name for name in several(before.events.outcomes) if not still_counts(name)]
    if dropped and (holdings.has_open_windows or any(map(draft.is_in_use, holdings.pools))):
        yield Loss(
            Problem(
                ("sources",),
                f"{', '.join(dropped)} would no longer be read as now, so open windows would close without those "
                "events (if this is another installation, give it its own `kafka.prefix`)",
            )
        )
    if uncounted and holdings.has_open_windows:
        cause = f"{', '.join(map(repr, uncounted))} would no longer count, so open windows would close without it"
        yield Loss(Problem(("events", "outcomes"), cause))
    paths, usual = _outcome_paths(rules.events), _outcome_paths(EventSettings())
    for key, path in _outcome_paths(before.events).items() if holdings.has_open_windows else ():
        if path not in (usual.get(key), paths.get(key)):
            cause = f"outcomes would no longer be read from {path!r}, so open windows could close with other rewards"
            yield Loss(Problem(("events", *key), cause))


def _outcome_paths(events: EventSettings) -> dict[Key, str | None]:
    """Where an outcome says whose it is and what it is worth."""
    tables = {"values": events.values, "json": asdict(events.json)}
    paths: dict[Key, str | None] = {("value",): events.value, ("account",): events.account}
    return paths | {(table, name): path for table, each in tables.items() for name, path in each.items()}


def _keys(keys: list[str]) -> str:
    return ", ".join(f"`{key}`" for key in keys)


def _visitors(held: Held) -> str:
    return counted(held.observations + held.open_windows, "visitor")
