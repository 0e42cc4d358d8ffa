"""Learn: keeps each pool's model, and makes its snapshots. Sharded by pool."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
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
from stream_app.stages.learn.set_aside import Index, Label, SetAside
from stream_app.stages.learn.survey import Survey
from stream_app.stages.messages import BOOKKEEPER, Fates, Message, Outlook, Output, Report, Step, Windows, shard_of
from stream_app.stages.observations import context_of, pool_hashes, propensities_of
from stream_app.stages.pools import pools_of
from stream_app.stages.rounds import SteppedStage, Stepping
from stream_app.stages.status import SurveyPage
from stream_app.stages.storage import wire
from stream_app.stages.storage.checkpoints import Parts
from stream_app.stages.storage.table import Table
from stream_app.times import DAY, format_time

SnapshotKind = Literal["weights", "agent", "history"]
# What a pool's snapshots are printed as. Its history is published beside them, and given only on request.
KINDS: tuple[SnapshotKind, ...] = ("weights", "agent")
_PUBLISHED: tuple[SnapshotKind, ...] = (*KINDS, "history")

# When the limit of pools is reached, a discovered pool that is this small or this stale gives way to a new one.
_PROBATION_OBSERVATIONS, _STALE_AFTER = 10, 90 * DAY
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


class Learn(SteppedStage):
    def __init__(self, shard: int, shards: int) -> None:
        super().__init__(shard, shards)
        self._head = Head()
        self._pools: dict[str, _Pool] = {}
        self._gone: set[str] = set()
        self._set_aside = SetAside()
        self._survey = Survey()
        self._bundles = Bundles()
        self._published_survey, self._published_pages = 0, 0

    @property
    def pools(self) -> list[str]:
        return list(self._pools)

    def configure(self, generation: Generation) -> None:
        before = self.generation
        super().configure(generation)
        self._head.clock = max(self._head.clock, generation.time)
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
            yield from self.learn(windows)
        self._head.is_in_round = step.name == "begin"
        self._head.survey_changes += 1
        if step.name == "begin":
            self._head.clock, self._survey = max(self._head.clock, step.clock), Survey(step.clock)
            self._set_aside.expire(step.clock)
            for pool in self._pools.values():
                standing = pool.standing
                standing.last_digest, standing.open_digest = standing.open_digest if standing.open_windows else 0, 0
                if standing.open_windows:
                    standing.open_windows, standing.reopened = 0, self._next_change()
                    pool.model.clear_open(step.clock)
        else:
            # Every shard is told the same, and readers add the shards up.
            self._survey.pending = self._survey.pending if self.shard else step.pending
            for name, pool in list(self._pools.items()):
                standing = pool.standing
                outlook.pools += bool(standing.open_windows)
                if standing.open_digest is None or standing.open_digest != standing.last_digest:
                    standing.version, standing.time = self._next_change(), self._head.clock
                is_named = name in self.rules.pools or name in self.generation.resets
                if not (is_named or standing.open_windows or pool.model.observations):
                    self._drop(name)

    def receive(self, message: Message) -> Iterator[Output]:
        if isinstance(message, Windows):
            for windows in self._bundles.add(self._next_change(), message):
                yield from self.learn(windows)

    def snapshot(self, name: str, kind: SnapshotKind) -> dict[str, Any] | None:
        if not (pool := self._pools.get(name)):
            return None
        version, time = pool.standing.version, _time_of(pool.standing.time)
        head = {"kind": kind, "schema": SCHEMA, "pool": name, "version": version, "time": time}
        if kind == "agent":
            return head | pool.model.agent_record()
        if kind == "history":
            return head | pool.model.history_record()
        return head | pool.model.weights_record() | {"salt": pool.standing.reset}

    def lines_seen(self, name: str) -> dict[str, Any] | None:
        return pool.model.lines_seen() if (pool := self._pools.get(name)) else None

    def snapshots(self, kinds: Sequence[SnapshotKind] = KINDS) -> Iterator[dict[str, Any]]:
        """Of all its pools, in the order of their names."""
        return filter(None, (self.snapshot(name, kind) for name in self._solved(sorted(self._pools)) for kind in kinds))

    def survey_pages(self) -> list[SurveyPage]:
        return self._survey.pages(self.shard)

    def reports(self, now_ms: int, everything: bool) -> Iterator[Report]:
        if self._head.is_in_round:
            return
        while self._gone:
            name = self._gone.pop()
            yield from (Report("snapshots", f"{name}/{kind}", None) for kind in _PUBLISHED)
        due = [
            name
            for name, pool in self._pools.items()
            if everything or (pool.standing.version != pool.published_version and self._is_due(name, now_ms))
        ]
        for name in self._solved(due):
            pool = self._pools[name]
            pool.published_version, pool.published_ms = pool.standing.version, now_ms
            # The weights go last, so that whoever sees them can count on the other records being as new.
            for kind in reversed(_PUBLISHED):
                yield Report("snapshots", f"{name}/{kind}", orjson.dumps(self.snapshot(name, kind)))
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
            self._head.survey_changes += 1
            # A sender's clock may be ahead, and a history may go on past the time that it is read for.
            rows = rows.take(rows["time"] <= self._survey.clock)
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

    def _solved(self, names: list[str]) -> Iterator[str]:
        for name, _ in zip(names, solved_together(self._pools[name].model for name in names), strict=True):
            yield name

    def _is_due(self, name: str, now_ms: int) -> bool:
        last = self._pools[name].published_ms
        return last is None or now_ms >= last + self.rules.pool(name).publish_every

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
        """Starts the pools that are new, busiest first, as far as there is room or a junk name to displace."""
        names = rows.names["pool"]
        if all(name in self._pools for name in names):
            return
        counts = np.bincount(rows["pool"], minlength=len(names))
        arriving = {names[code]: counts[code] for code in (-counts).argsort(kind="stable") if counts[code]}
        newcomers = [name for name in arriving if name not in self._pools and name not in self.generation.removed]
        is_full = len(self._pools) + len(newcomers) > limits.POOLS
        weak = self._weakest_last(arriving) if is_full else []
        for number, name in enumerate(newcomers):
            if len(self._pools) >= limits.POOLS:
                # Only a first newcomer may displace a larger pool, or a flood of junk would displace them all.
                if not weak or (number and weak[-1][0] > arriving[name]):
                    return
                self._drop(weak.pop()[-1])
            self._start(name)

    def _weakest_last(self, arriving: Container[str]) -> list[tuple[int, int, str]]:
        """The discovered pools that may give way, each with its size. A stale one counts as empty."""
        weak = []
        for name, pool in self._pools.items():
            is_stale = pool.standing.last_digest == 0 and pool.standing.time < self._head.clock - _STALE_AFTER
            size = 0 if is_stale else pool.model.observations + pool.standing.open_windows
            if size < _PROBATION_OBSERVATIONS and name not in self.rules.pools and name not in arriving:
                weak.append((size, pool.standing.version, name))
        return sorted(weak, reverse=True)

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

    def _touch(self, pool: _Pool) -> None:
        pool.standing.version, pool.standing.time = self._next_change(), self._head.clock
        # The same open windows may be read in another way from now on.
        pool.standing.open_digest = None

    def _next_change(self) -> int:
        self._head.changes += 1
        return self._head.changes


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
