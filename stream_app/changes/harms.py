"""What a change would cost. It may lose evidence if its author knows, and may never mix unlike evidence."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import asdict

from stream_app.changes.drafting import Draft
from stream_app.changes.holdings import Held
from stream_app.changes.proposal import Problem, Refused
from stream_app.events.mapping import matcher, outcome_patterns
from stream_app.model.roster import digest
from stream_app.settings.events import EventSettings, several
from stream_app.settings.merging import Key
from stream_app.settings.pool import PoolSettings
from stream_app.settings.rules import Rules

_UNDO = "`undo` brings them back for 30 days"


class Loss(NamedTuple):
    problem: Problem
    pool: str | None = None


def find_losses(draft: Draft, rules: Rules, now: int) -> list[Loss]:
    """Also resets the pools whose observations the new rules would give another meaning."""
    before, holdings = draft.latest.in_force, draft.holdings
    losses = list(_of_input(draft, before, rules))
    refusals: list[Problem] = []
    is_unsure = holdings.is_stale(now) or (holdings.is_partial and draft.via == "start")
    for pool in sorted({*holdings.pools, *before.pools, *draft.restoring, *draft.asked_for}):
        old, new, key = before.pool(pool), rules.pool(pool), ("pools", pool)
        is_reset = draft.resets.get(pool) != draft.latest.resets.get(pool)
        if pool in draft.removing:
            if held := holdings[pool]:
                losses.append(Loss(Problem(key, f"removing it sets aside its {_counted(held)}; {_UNDO}"), pool))
        elif pool in draft.restoring:
            refusals += _against_restoring(pool, draft.restoring[pool], new)
            if pool not in draft.latest.removed and old.unlike(new) and holdings[pool].observations:
                cause = f"this sets aside the {_observations(holdings[pool])} that it has learned from since"
                losses.append(Loss(Problem(key, cause), pool))
        elif pool not in draft.latest.removed and (old != new or is_reset):
            held = holdings[pool]
            if loss := _of_measure(old, new, held, is_reset, is_unsure):
                losses.append(Loss(Problem((*key, *old.unlike(new)[:1]), loss), pool))
                if held.observations:
                    draft.resets[pool], is_reset = draft.latest.number + 1, True
            if not is_reset and len(lines := {*held.learned_lines, *new.slot_of}) > new.line_capacity:
                cause = f"it has {len(lines):,} lines and room for {new.line_capacity:,}: the rest are lost for good"
                losses.append(Loss(Problem(key, cause)))
            used = held.open_lines | (set() if is_reset else held.learned_lines)
            used |= {name for name, line in old.lines.items() if is_unsure and not line.retired}
            refusals += _of_texts(pool, old, new, held, used, draft.via == "undo")
    if keys := is_unsure and before.defaults.unlike(rules.defaults):
        cause = f"changing {_keys(keys)} would close the newest windows under other settings"
        losses.append(Loss(Problem(("defaults", keys[0]), cause)))
    if refusals:
        raise Refused("conflict" if draft.via == "undo" else "invalid", refusals)
    return losses


def _of_measure(old: PoolSettings, new: PoolSettings, held: Held, is_reset: bool, may_be_open: bool) -> str | None:
    keys = old.unlike(new)
    effects = []
    if held.observations and (keys or is_reset):
        effects.append(f"starts it afresh, without its {_observations(held)} ({_UNDO})")
    if keys and (held.open_windows or may_be_open):
        windows = f"its {_open_windows(held)}" if held.open_windows else "any window that it has just opened"
        effects.append(f"closes {windows} under the new settings")
    return f"{f'changing {_keys(keys)}' if keys else 'a reset'} {', and '.join(effects)}" if effects else None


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
    if keys := then.unlike(new):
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
    if dropped and (holdings.has_open_windows or any(holdings[pool] for pool in holdings.pools)):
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


def _observations(held: Held) -> str:
    return f"{held.observations:,} observation{'s' * (held.observations != 1)}"


def _open_windows(held: Held) -> str:
    return f"{held.open_windows:,} open window{'s' * (held.open_windows != 1)}"


def _counted(held: Held) -> str:
    return f"{_observations(held)} and {_open_windows(held)}"
