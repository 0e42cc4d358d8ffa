"""Learn: keeps each pool's model, and makes its snapshots. Sharded by pool."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress, zip_longest
from typing import Any, Literal

import msgspec
import numpy as np
import orjson

from stream_app import limits
from stream_app.model.observations import Observations
from stream_app.model.pool import PoolModel, solved_together
from stream_app.settings.rules import Rules
from stream_app.snapshots import SCHEMA
from stream_app.stages.fates import entry
from stream_app.stages.generations import Generation
from stream_app.stages.learn.bundles import Bundles
from stream_app.stages.learn.digests import digests_of
from stream_app.stages.learn.probation import Known, Probation
from stream_app.stages.learn.set_aside import Index, Label, SetAside
from stream_app.stages.learn.survey import Survey
from stream_app.stages.messages import BOOKKEEPER, Fates, Message, Outlook, Output, Report, Step, Windows, shard_of
from stream_app.stages.observations import context_of, pool_hashes, propensities_of
from stream_app.stages.pools import pools_of
from stream_app.stages.rounds import PAUSE_MS_PER_POOL, SteppedStage, Stepping
from stream_app.stages.status import SurveyPage
from stream_app.stages.storage import wire
from stream_app.stages.storage.checkpoints import Parts
from stream_app.stages.storage.table import Table
from stream_app.times import DAY, format_time

SnapshotKind = Literal["weights", "agent", "history"]
# What a pool's snapshots are printed as. Its history is published beside them, and given only on request.
KINDS: tuple[SnapshotKind, ...] = ("weights", "agent")
_PUBLISHED: tuple[SnapshotKind, ...] = (*KINDS, "history")

# When the limit of pools is reached, a discovered pool that is this stale gives way to a new one.
_STALE_AFTER = 90 * DAY
_DISCOVERED_AT_ONCE = 25
# A pool with more open windows changes in nearly every round, so it is not worth finding out whether it has.
_QUIET_WINDOWS = 10_000


class _Standing(msgspec.Struct, array_like=True):
    name: str
    measure: str
    reset: int
    version: int = 0
    time: int = 0
    open_windows: int = 0
    open_digest: int | None = 0
    """Of this round's open windows. None if they are many, or if the pool has changed in another way."""
    last_digest: int | None = 0
    """Of the last round's. It is 0 if there were none."""
    reopened: int = 0
    """When its open windows were last replaced, on the scale of `version`. That may leave its snapshots as they are."""

    @property
    def part(self) -> str:
        return f"pool.{max(self.version, self.reopened)}"


@dataclass
class _Pool:
    model: PoolModel
    standing: _Standing
    published_version: int = 0
    published_ms: int | None = None


class Head(msgspec.Struct):
    changes: int = 0
    """Counts every change to any pool here. It gives the versions, which so follow from the log alone."""
    clock: int = 0
    pools: list[_Standing] = []
    gone: list[str] = []
    stepping: Stepping = msgspec.field(default_factory=Stepping)
    is_in_round: bool = False
    survey_changes: int = 0
    set_aside: Index = msgspec.field(default_factory=Index)
    bundled: list[int] = []
    on_probation: list[int] = []


class Learn(SteppedStage):
    def __init__(self, shard: int, shards: int) -> None:
        super().__init__(shard, shards)
        self._head = Head()
        self._pools: dict[str, _Pool] = {}
        self._gone: set[str] = set()
        self._set_aside = SetAside()
        self._survey = Survey()
        self._bundles, self._probation = Bundles(), Probation()
        self._published_survey, self._published_pages = 0, 0

    @property
    def pools(self) -> list[str]:
        return list(self._pools)

    @property
    def pools_on_probation(self) -> set[str]:
        return self._probation.pools() - self._pools.keys()

    def configure(self, generation: Generation) -> None:
        before = self.generation
        super().configure(generation)
        self._head.clock = max(self._head.clock, generation.time)
        self._probation.drop(iter(self._next_change, 0), lambda name: self._voids_probation(name, before))
        restarted = []
        for name, pool in list(self._pools.items()):
            standing, settings = pool.standing, self.rules.pool(name)
            if name in generation.removed or (standing.measure, standing.reset) != self._identity(name):
                self._put_aside(name, before)
                restarted.append(name)
            elif repr(self.rules.table(name)) != repr(before.rules.table(name)):  # The order of lines counts too.
                pool.model.configure(settings)
                pool.published_ms = None
                self._touch(pool)
        for name in self._ours({*restarted, *self.rules.pools, *before.removed} - self._pools.keys()):
            if name not in generation.removed:
                if not self._start(name) and name in before.removed:
                    self._set_aside.supersede(name)
            elif name not in before.removed and name not in restarted:
                # It has no model yet, but may have open windows.
                self._start(name)
                self._put_aside(name, generation)
        self._set_aside.configure(generation)

    def run(self, step: Step, outlook: Outlook) -> Iterator[Output]:
        """Each round brings all open windows anew. Nothing is published until it has, so none counts twice or never."""
        for windows in self._bundles.rest():
            yield from self._take(windows)
        self._head.is_in_round = step.name == "begin"
        self._head.survey_changes += 1
        if step.name == "begin":
            self._head.clock = max(self._head.clock, step.clock)
            self._survey = Survey(step.clock, funnels=self._survey.funnels)
            self._survey.funnels.begin_round(self._pools)
            self._set_aside.expire(step.clock)
            self._probation.drop_open()
            for pool in self._pools.values():
                standing = pool.standing
                standing.last_digest, standing.open_digest = standing.open_digest if standing.open_windows else 0, 0
                if standing.open_windows:
                    standing.open_windows, standing.reopened = 0, self._next_change()
                    pool.model.clear_open(step.clock)
        else:
            yield from self._review_probation()
            outlook.on_probation = self._survey.on_probation.windows
            # Every shard is told the same, and readers add the shards up.
            self._survey.pending = self._survey.pending if self.shard else step.pending
            for name, pool in list(self._pools.items()):
                standing = pool.standing
                outlook.pools += bool(standing.open_windows) and name in self.rules.pools
                outlook.discovered_pools += bool(standing.open_windows) and name not in self.rules.pools
                if standing.open_digest is None or standing.open_digest != standing.last_digest:
                    standing.version, standing.time = self._next_change(), self._head.clock
                is_named = name in self.rules.pools or name in self.generation.resets
                if not (is_named or standing.open_windows or pool.model.observations):
                    self._drop(name)

    def receive(self, message: Message) -> Iterator[Output]:
        if isinstance(message, Windows):
            for windows in self._bundles.add(self._next_change(), message):
                yield from self._take(windows)

    def snapshot(self, name: str, kind: SnapshotKind) -> dict[str, Any] | None:
        """Whoever asks for a pool by name gets its windows on probation too."""
        return next((self._record(pool, kind) for pool in self._with_probation([name])), None)

    def lines_seen(self, name: str) -> dict[str, Any] | None:
        return pool.model.lines_seen() if (pool := self._pools.get(name)) else None

    def snapshots(self, kinds: Sequence[SnapshotKind] = KINDS) -> Iterator[dict[str, Any]]:
        """Of all its pools, in the order of their names."""
        pools = self._with_probation(sorted({*self._pools, *self._probation.pools()}))
        return (self._record(pool, kind) for pool in _solved(pools) for kind in kinds)

    def survey_pages(self) -> list[SurveyPage]:
        return self._survey.pages(self.shard, self.rules.pools)

    def reports(self, now_ms: int, everything: bool) -> Iterator[Report]:
        if self._head.is_in_round:
            return
        while self._gone:
            name = self._gone.pop()
            yield from (Report("snapshots", f"{name}/{kind}", None) for kind in _PUBLISHED)
        for pool in _solved(list(self._pools.values()) if everything else self._due(now_ms)):
            pool.published_version, pool.published_ms = pool.standing.version, now_ms
            # The weights go last, so that whoever sees them can count on the other records being as new.
            for kind in reversed(_PUBLISHED):
                yield Report("snapshots", f"{pool.standing.name}/{kind}", orjson.dumps(self._record(pool, kind)))
        if self._head.survey_changes and (everything or self._head.survey_changes != self._published_survey):
            pages = [msgspec.json.encode(page) for page in self.survey_pages()]
            for page, text in zip_longest(range(max(len(pages), self._published_pages)), pages):
                yield Report("status", f"survey/{self.shard}/{page}", text)
            self._published_survey, self._published_pages = self._head.survey_changes, len(pages)

    def save(self, parts: Parts) -> Head:
        head = self._head
        parts.update({pool.standing.part: pool.model.save for pool in self._pools.values()})
        if head.survey_changes:
            parts[f"survey.{head.survey_changes}"] = lambda: wire.encode(self._survey)
        standings = [pool.standing for pool in self._pools.values()]
        set_aside, bundled = self._set_aside.save(parts), self._bundles.save(parts)
        head = msgspec.structs.replace(head, on_probation=self._probation.save(parts))
        return msgspec.structs.replace(
            head, pools=standings, gone=sorted(self._gone), stepping=self.stepping, set_aside=set_aside, bundled=bundled
        )

    def restore(self, saved: object, part: Callable[[str], bytes]) -> None:
        head = self._head = msgspec.convert(saved, Head)
        self._gone, self.stepping = set(head.gone), head.stepping
        self._pools = {
            each.name: _Pool(PoolModel.restore(self.rules.pool(each.name), part(each.part)), each)
            for each in head.pools
        }
        self._set_aside.restore(head.set_aside, part)
        self._bundles.restore(head.bundled, part)
        self._probation.restore(head.on_probation, part)
        if head.survey_changes:
            self._survey = wire.decode(part(f"survey.{head.survey_changes}"), Survey)

    def learn(self, message: Windows) -> Iterator[Output]:
        rows, refused = message.rows, Counter[str]()
        removed = [code for code, name in enumerate(rows.names["pool"]) if name in self.generation.removed]
        if not message.closed:
            if removed and not len(rows := rows.take(~np.isin(rows["pool"], removed))):
                return
            ends = rows["time"] + pools_of(rows, self.rules).setting("window", rows["pool"])
            self._survey.add(rows, settling=ends <= self._survey.clock)
            # A sender's clock may be ahead, and a history may go on past the time that it is read for.
            rows = rows.take(rows["time"] <= self._survey.clock)
        self._survey.funnels.add(rows, self.rules, self._survey.clock, message.closed)
        self._head.survey_changes += 1
        self._admit(rows)
        for name, windows in _by_pool(rows, self.rules):
            is_kept = message.closed and self._set_aside.learn(name, self.rules.pool(name), windows)
            if name in self.generation.removed:
                refused["its pool was removed"] += 0 if is_kept else len(windows.time)
                continue
            if not (pool := self._pools.get(name)):
                refused[f"over {limits.POOLS:,} pools"] += len(windows.time) * message.closed
                continue
            if message.closed:
                refused.update(pool.model.learn(windows))
                self._touch(pool)
            else:
                if not pool.standing.open_windows:
                    pool.model.clear_open(self._survey.clock)
                pool.standing.open_windows += len(windows.time)
                pool.model.learn_open(windows)
                pool.standing.reopened = self._next_change()
        if not message.closed:
            self._digest(rows)
        if counts := {entry("observation", "rejected", reason): count for reason, count in (+refused).items()}:
            yield Output(BOOKKEEPER, 0, Fates(counts))

    def _take(self, windows: Windows) -> Iterator[Output]:
        if len(rows := self._probation.passing(self._next_change(), windows, self._known())):
            yield from self.learn(Windows(rows, windows.closed))

    def _review_probation(self) -> Iterator[Output]:
        for windows in self._probation.review(iter(self._next_change, 0), self._known()):
            yield from self.learn(windows)
        if dropped := self._probation.trim(self._next_change()):
            yield Output(BOOKKEEPER, 0, Fates({entry("observation", "rejected", "too long on probation"): dropped}))
        self._survey.on_probation = self._probation.summary()

    def _known(self) -> Known:
        def lines_of(name: str) -> Collection[str]:
            return {line["id"] for line in pool.model.lines_seen()["lines"]} if (pool := self._pools.get(name)) else ()

        discovered = len(self._pools.keys() - self.rules.pools.keys())
        return Known(self.rules, {*self._pools, *self.generation.removed}, lines_of, discovered)

    def _voids_probation(self, name: str, before: Generation) -> bool:
        """Whether the new settings have no use for a pool's windows that were on probation."""
        was, now = before.rules.pool(name), self.rules.pool(name)
        is_reset = (was.measure, before.resets.get(name, 0)) != self._identity(name)
        is_unwanted = name in self.generation.removed or not (self.rules.events.discover or name in self.rules.pools)
        return is_reset or is_unwanted or bool(name in self._pools and now.declared_lines)

    def _with_probation(self, names: list[str]) -> list[_Pool]:
        """Those that have windows on probation are copies, which have learned from these too."""
        copies: dict[str, _Pool] = {}
        for closed, rows in self._probation.by_pool(set(names)).items():
            rows = rows if closed else rows.take(rows["time"] <= self._survey.clock)
            for name, windows in _by_pool(rows, self.rules):
                if name not in copies:
                    settings, pool = self.rules.pool(name), self._pools.get(name)
                    model = PoolModel.restore(settings, pool.model.save()) if pool else PoolModel(settings)
                    if not (pool and pool.standing.open_windows):
                        model.clear_open(self._survey.clock)
                    standing = _Standing(name, *self._identity(name), self._head.changes, self._head.clock)
                    copies[name] = _Pool(model, standing)
                (copies[name].model.learn if closed else copies[name].model.learn_open)(windows)
        return [pool for name in names if (pool := copies.get(name) or self._pools.get(name))]

    def _record(self, pool: _Pool, kind: SnapshotKind) -> dict[str, Any]:
        version, time = pool.standing.version, _time_of(pool.standing.time)
        head = {"kind": kind, "schema": SCHEMA, "pool": pool.standing.name, "version": version, "time": time}
        if kind == "agent":
            return head | pool.model.agent_record()
        if kind == "history":
            return head | pool.model.history_record()
        return head | pool.model.weights_record() | {"salt": pool.standing.reset}

    def _due(self, now_ms: int) -> list[_Pool]:
        """The declared pools first. The others take turns, at a pace that leaves time for those."""
        declared, discovered = list[_Pool](), list[_Pool]()
        queued = len(self._pools.keys() - self.rules.pools.keys()) - _DISCOVERED_AT_ONCE
        turn_ms = PAUSE_MS_PER_POOL * self.shards * queued
        for name, pool in self._pools.items():
            due, pause_ms = (declared, 0) if name in self.rules.pools else (discovered, turn_ms)
            last, pause_ms = pool.published_ms, max(pause_ms, self.rules.pool(name).publish_every)
            if pool.standing.version != pool.published_version and (last is None or now_ms >= last + pause_ms):
                due.append(pool)
        return declared + sorted(discovered, key=lambda pool: pool.published_ms or 0)[:_DISCOVERED_AT_ONCE]

    def _digest(self, rows: Table) -> None:
        """Adds these open windows to their pools' digests."""
        names, quiet = rows.names["pool"], dict[int, _Standing]()
        for code in np.bincount(rows["pool"]).nonzero()[0].tolist():
            if pool := self._pools.get(names[code]):
                if pool.standing.open_windows > _QUIET_WINDOWS:
                    pool.standing.open_digest = None
                elif pool.standing.open_digest is not None:
                    quiet[code] = pool.standing
        if quiet:
            rows = rows.take(np.isin(rows["pool"], list(quiet)))
            digests = digests_of(rows, pools_of(rows, self.rules).setting("window", rows["pool"]), self._survey.clock)
            for code, standing in quiet.items():
                standing.open_digest = ((standing.open_digest or 0) + int(digests[code])) % 2**63

    def _admit(self, rows: Table) -> None:
        """Starts the pools that are new, busiest first, as far as there is room or a stale one to displace."""
        names = rows.names["pool"]
        if all(name in self._pools for name in names):
            return
        counts = np.bincount(rows["pool"], minlength=len(names))
        arriving = [names[code] for code in (-counts).argsort(kind="stable") if counts[code]]
        newcomers = [name for name in arriving if name not in self._pools and name not in self.generation.removed]
        if (excess := len(self._pools) + len(newcomers) - limits.POOLS) > 0:
            idle = (self._pools[name].standing for name in self._pools.keys() - {*arriving, *self.rules.pools})
            stale = [each for each in idle if each.last_digest == 0 and each.time < self._head.clock - _STALE_AFTER]
            for standing in sorted(stale, key=lambda each: each.version)[:excess]:
                self._drop(standing.name)
        for name in newcomers[: max(0, limits.POOLS - len(self._pools))]:
            self._start(name)

    def _ours(self, names: Iterable[str]) -> list[str]:
        ordered = tuple(sorted(names))
        return list(compress(ordered, shard_of(pool_hashes(ordered), self.shards) == self.shard))

    def _identity(self, name: str) -> tuple[str, int]:
        """Evidence belongs to a pool's measure and its last reset."""
        return self.rules.pool(name).measure, self.generation.resets.get(name, 0)

    def _start(self, name: str) -> bool:
        """Returns whether it goes on from evidence that was set aside."""
        settings, identity = self.rules.pool(name), self._identity(name)
        if model := self._set_aside.take(name, *identity):
            model.configure(settings)
        self._pools[name] = _Pool(model or PoolModel(settings), _Standing(name, *identity))
        self._gone.discard(name)
        self._touch(self._pools[name])
        return model is not None

    def _put_aside(self, name: str, under: Generation) -> None:
        model, standing = self._pools[name].model, self._pools[name].standing
        label = Label(name, standing.measure, standing.reset, self.generation.time, under.rules.table(name))
        self._set_aside.put(label, model)
        self._drop(name)

    def _drop(self, name: str) -> None:
        del self._pools[name]
        self._gone.add(name)
        self._head.survey_changes += bool(self._survey.funnels.closed.pop(name, None))

    def _touch(self, pool: _Pool) -> None:
        pool.standing.version, pool.standing.time = self._next_change(), self._head.clock
        # The same open windows may be read in another way from now on.
        pool.standing.open_digest = None

    def _next_change(self) -> int:
        self._head.changes += 1
        return self._head.changes


def _solved(pools: list[_Pool]) -> Iterator[_Pool]:
    return (pool for pool, _ in zip(pools, solved_together(pool.model for pool in pools), strict=True))


def _by_pool(rows: Table, rules: Rules) -> Iterator[tuple[str, Observations]]:
    names: dict[str, Any] = {
        "line_ids": rows.names["lines"],
        "contexts": [context_of(label) for label in rows.names["context"]],
        "eligible_sets": [_eligible_of(label) for label in rows.names["eligible"]],
    }
    for code, batch in rows.groups(rows["pool"]):
        name = rows.names["pool"][code]
        columns: dict[str, Any] = {
            column: batch[column] for column in Observations.__annotations__ if column in batch.columns
        }
        columns["watch"] = batch["watch"][:, : len(rules.pool(name).watch)]
        columns["propensities"] = propensities_of(batch)
        yield name, Observations(**columns, **names)


@lru_cache(maxsize=4096)
def _eligible_of(label: str) -> tuple[str, ...]:
    return tuple(orjson.loads(label))


# The pools that a round changed all have its time.
_time_of = lru_cache(maxsize=16)(format_time)
