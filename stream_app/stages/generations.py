"""Changes of settings: what applies from now on, and what needs a pool to start afresh."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from stream_app import limits
from stream_app.errors import InputError, SettingsError, nearest
from stream_app.model.pool import text_conflicts
from stream_app.settings.rules import Rules

Weights = Mapping[str, dict[str, Any]]
"""Each pool's latest weights record."""
Surveys = Iterable[dict[str, Any]]
"""The join shards' surveys, or their pages: they tell which lines visitors have seen in windows still open."""


class Generation(msgspec.Struct, tag=True, frozen=True):
    """The rules from here on. A stage ignores a generation that is not above its own."""

    number: int
    time: int
    document: bytes
    """The rules, as compressed JSON."""
    resets: dict[str, int] = {}
    """For each pool that was ever reset, the generation that last did so."""
    granted: dict[str, str] = {}
    """For each pool that was reset so as to change its measure, that measure."""
    former_lines: dict[str, list[str]] = {}
    """Lines that a pool once had and no longer declares."""

    @property
    def rules(self) -> Rules:
        return _rules(self.document)

    @property
    def closed_pools(self) -> dict[str, str]:
        """The pools that take no more impressions, each with the reason."""
        return {name: "its pool is archived" for name, pool in self.rules.pools.items() if pool.archived}


@lru_cache(maxsize=4)
def _rules(document: bytes) -> Rules:
    return Rules(msgspec.json.decode(zlib.decompress(document)))


def first_generation(rules: Rules, time: int) -> Generation:
    return Generation(1, time, zlib.compress(msgspec.json.encode(rules.document)))


def next_generation(
    latest: Generation | None, rules: Rules, weights: Weights, time: int, surveys: Surveys
) -> Generation:
    """`latest` itself if the rules are the same. Refuses rules that would corrupt what was learned.

    Two writers may make the same number. The first to be logged counts, and the other tries again.
    """
    if latest and latest.rules.document == rules.document:
        return latest
    generation = first_generation(rules, time)
    if latest:
        _refuse_conflicts(latest, rules, weights, surveys)
        generation = msgspec.structs.replace(
            generation,
            number=latest.number + 1,
            resets=latest.resets,
            granted={pool: measure for pool, measure in latest.granted.items() if rules.pool(pool).measure != measure},
            former_lines=_former_lines(latest, rules, weights),
        )
    if len(msgspec.msgpack.encode(generation)) > limits.OUTPUT_BYTES:
        raise SettingsError(f"the settings are over {limits.OUTPUT_BYTES:,} bytes once compressed")
    return generation


def reset_generation(latest: Generation, pool: str, rules: Rules, weights: Weights, time: int) -> Generation:
    """Starts a pool afresh under the running rules, and lets it take the measure that `rules` give it."""
    known = {*weights, *latest.rules.pools, *rules.pools}
    if pool not in known:
        raise InputError(f"there is no pool {pool!r}{nearest(pool, known)}")
    granted = {name: measure for name, measure in latest.granted.items() if name != pool}
    if rules.pool(pool).measure != latest.rules.pool(pool).measure:
        granted[pool] = rules.pool(pool).measure
    number = latest.number + 1
    resets = {**latest.resets, pool: number}
    return msgspec.structs.replace(latest, number=number, time=time, resets=resets, granted=granted)


def _refuse_conflicts(latest: Generation, rules: Rules, weights: Weights, surveys: Surveys) -> None:
    in_open_windows: dict[str, set[str]] = defaultdict(set)
    for survey in surveys:
        for pool, windows in survey["pools"].items():
            in_open_windows[pool].update(windows["lines"])
    conflicts = []
    for pool, record in sorted(weights.items()):
        before, after = latest.rules.pool(pool), rules.pool(pool)
        if record["observations"] and after.measure not in (before.measure, latest.granted.get(pool)):
            changes = ", ".join(f"`{key}`" for key in before.unlike(after))
            conflicts.append(
                f"pools.{pool}: changing {changes} would mix unlike rewards in one table; "
                f"change it back, or run `stream-app reset {pool}` with these settings to start the pool afresh"
            )
        conflicts += (f"pools.{pool}: {conflict}" for conflict in text_conflicts(after, record, in_open_windows[pool]))
    if conflicts:
        more = f" (and {len(conflicts) - 5} more)" if len(conflicts) > 5 else ""
        raise SettingsError(". ".join(conflicts[:5]) + more)


def _former_lines(latest: Generation, rules: Rules, weights: Weights) -> dict[str, list[str]]:
    former = {}
    for pool in sorted({*weights, *latest.rules.pools, *latest.former_lines}):
        if declared := rules.pool(pool).declared_lines:
            had = {*latest.former_lines.get(pool, ()), *latest.rules.pool(pool).declared_lines}
            had.update(line["id"] for line in weights.get(pool, {}).get("lines", ()))
            if gone := had.difference(declared):
                former[pool] = sorted(gone)
    return former
