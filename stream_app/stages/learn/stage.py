"""Learn: keeps each pool's model, and makes its snapshots. Sharded by pool."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import compress, zip_longest
from typing import Any, Literal

import msgspec
import numpy as np
import orjson

from stream_app import limits
from stream_app.model.pool import PoolModel
from stream_app.snapshots import SCHEMA
from stream_app.stages.derived import in_force
from stream_app.stages.fates import entry
from stream_app.stages.generations import Generation
from stream_app.stages.learn.bundles import Bundles
from stream_app.stages.learn.digests import digests_of
from stream_app.stages.learn.probation import Known, Probation
from stream_app.stages.learn.records import ResultRecord, phase_keys, result_key, result_record
from stream_app.stages.learn.standing import Pool, Standing
from stream_app.stages.learn.survey import Survey
from stream_app.stages.learn.windows import by_pool
from stream_app.stages.messages import BOOKKEEPER, Fates, Message, Outlook, Output, Report, Step, Windows, shard_of
from stream_app.stages.observations import pool_hashes
from stream_app.stages.phases import PoolKey, is_in_force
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


class Head(msgspec.Struct):
    changes: int = 0
    """Counts every change to any pool here. It gives the versions, which so follow from the log alone."""
    clock: int = 0
    pools: list[Standing] = []
    gone: list[str] = []
    stepping: Stepping = msgspec.field(default_factory=Stepping)
    is_in_round: bool = False
    survey_changes: int = 0
    bundled: list[int] = []
    on_probation: list[int] = []


class Learn(SteppedStage):
    def __init__(self, shard: int, shards: int) -> None:
        super().__init__(shard, shards)
        self._head = Head()
        self._pools: dict[str, Pool] = {}
        self._gone: set[str] = set()
        self._survey = Survey()
        self._bundles, self._probation = Bundles(), Probation()
        self._published_survey, self._published_pages = 0, 0

    @property
    def pools(self) -> list[str]:
        return self._listed(self._pools)

    @property
    def pools_on_probation(self) -> set[str]:
        return set(self._listed(self._probation.pools() - self._pools.keys()))

    def configure(self, generation: Generation) -> None:
        before = self.generation
        super().configure(generation)
        self._head.clock = max(self._head.clock, generation.time)
        numbers = iter(self._next_change, 0)
        self._probation.drop(numbers, lambda name: self._voids_probation(name, before))
        self._probation.rename(numbers, lambda name: generation.name_after(name, before))
        pools, self._pools, changed = self._pools.values(), {}, []
        for pool in pools:
            name, was_shown = pool.name, pool.is_shown
            if pool.follow(generation):
                changed.append(pool)
                self._gone |= {name} if was_shown else set()
            if pool.name != name:
                self._head.survey_changes += bool(self._survey.funnels.closed.pop(name, None))
            self._pools[pool.name] = pool
        for pool in changed:
            self._show_anew(pool)
        for name in self._ours(self._named() - self._pools.keys()):
            self._start(name)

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
            for name in [name for name, pool in self._pools.items() if 0 < pool.standing.lapses < step.clock]:
                self._drop(name)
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
                outlook.pools += bool(standing.open_windows) and pool.is_declared
                outlook.discovered_pools += bool(standing.open_windows) and not pool.is_declared
                if standing.open_digest is None or standing.open_digest != standing.last_digest:
                    self._give_version(pool)
                is_named = pool.is_declared or standing.salt or pool.key.pool in self.generation.timelines
                if not (is_named or standing.open_windows or pool.model.observations):
                    self._drop(name)

    def receive(self, message: Message) -> Iterator[Output]:
        if isinstance(message, Windows):
            for windows in self._bundles.add(self._next_change(), message):
                yield from self._take(windows)

    def snapshot(self, name: str, kind: SnapshotKind) -> dict[str, Any] | None:
        """Whoever asks for a pool by name gets its windows on probation too."""
        return next((self._records(pool, [kind])[0] for pool in self._with_probation(self._listed([name]))), None)

    def lines_seen(self, name: str) -> dict[str, Any] | None:
        return pool.model.lines_seen() if (pool := self._pools.get(name)) else None

    def snapshots(self, kinds: Sequence[SnapshotKind] = KINDS) -> Iterator[dict[str, Any]]:
        """Of all its pools, in the order of their names."""
        pools = self._with_probation(sorted(self._listed({*self._pools, *self._probation.pools()})))
        return (record for pool in pools for record in self._records(pool, kinds))

    def result_records(self) -> Iterator[ResultRecord]:
        names = [name for name, pool in self._pools.items() if pool.is_shown and not is_in_force(name)]
        return map(self._result, self._with_probation(names))

    def survey_pages(self) -> list[SurveyPage]:
        return self._survey.pages(self.shard, self.rules.pools)

    def reports(self, now_ms: int | None, everything: bool) -> Iterator[Report]:
        if self._head.is_in_round:
            return
        for name in list(self._gone):
            if is_in_force(name):
                yield from (Report("snapshots", f"{name}/{kind}", None) for kind in _PUBLISHED)
            else:
                yield Report("status", result_key(PoolKey.of(name)), None)
            self._gone.discard(name)
        shown = [pool for pool in self._pools.values() if pool.is_shown]
        for pool in shown if everything else self._due(shown, now_ms):
            if is_in_force(pool.name):
                # The weights go last, so that whoever sees them can count on the other records being as new.
                for record in reversed(self._records(pool, _PUBLISHED)):
                    yield Report("snapshots", f"{pool.name}/{record['kind']}", orjson.dumps(record))
            else:
                yield Report("status", result_key(pool.key), msgspec.json.encode(self._result(pool)))
            pool.published_version, pool.published_ms = pool.standing.version, now_ms or 0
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
        bundled = self._bundles.save(parts)
        head = msgspec.structs.replace(head, on_probation=self._probation.save(parts))
        return msgspec.structs.replace(
            head, pools=standings, gone=sorted(self._gone), stepping=self.stepping, bundled=bundled
        )

    def restore(self, saved: object, part: Callable[[str], bytes]) -> None:
        head = self._head = msgspec.convert(saved, Head)
        self._gone, self.stepping = set(head.gone), head.stepping
        pools = (Pool.restore(each, part(each.part), self.generation) for each in head.pools)
        self._pools = {pool.name: pool for pool in pools}
        self._bundles.restore(head.bundled, part)
        self._probation.restore(head.on_probation, part)
        if head.survey_changes:
            self._survey = wire.decode(part(f"survey.{head.survey_changes}"), Survey)

    def learn(self, message: Windows) -> Iterator[Output]:
        rows, refused = message.rows.by(message.rows["pool"]), Counter[str]()
        names, is_removed = rows.names["pool"], self._is_removed
        removed = [code for code, name in enumerate(names) if is_removed(name)] if self.generation.removed else []
        if not message.closed:
            if removed and not len(rows := rows.take(~np.isin(rows["pool"], removed))):
                return
            if len(own := in_force(rows)):
                ends = own["time"] + pools_of(own, self.rules).setting("window", own["pool"])
                self._survey.add(own, settling=ends <= self._survey.clock)
            # A sender's clock may be ahead, and a history may go on past the time that it is read for.
            rows = rows.take(rows["time"] <= self._survey.clock)
        if len(own := in_force(rows)):
            self._survey.funnels.add(own, self.rules, self._survey.clock, message.closed)
        self._head.survey_changes += 1
        self._admit(rows)
        for name, windows in by_pool(rows, self.rules):
            # A derived pool's windows are copies, which have no fate of their own.
            fates = Counter[str]() if PoolKey.of(name).derived else refused
            if not (pool := self._pools.get(name)):
                reason = "its pool was removed" if self._is_removed(name) else f"over {limits.POOLS:,} pools"
                fates[reason] += len(windows.time) * message.closed
            elif message.closed:
                fates.update(pool.model.learn(windows))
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

        discovered = sum(not pool.is_declared for pool in self._pools.values())
        return Known(self.rules, {*self._pools, *self.generation.removed}, lines_of, discovered)

    def _voids_probation(self, name: str, before: Generation) -> bool:
        """Whether the new settings have no use for a pool's windows that were on probation."""
        was, now = before.rules.pool(name), self.rules.pool(self.generation.name_after(name, before))
        is_unwanted = self._is_removed(name) or not (
            self.rules.events.discover or PoolKey.of(name).pool in self.rules.pools
        )
        return was.measure != now.measure or is_unwanted or bool(name in self._pools and now.declared_lines)

    def _with_probation(self, names: list[str]) -> list[Pool]:
        """Those that have windows on probation are copies, which have learned from these too."""
        copies: dict[str, Pool] = {}
        for closed, rows in self._probation.by_pool(set(names)).items():
            rows = rows if closed else rows.take(rows["time"] <= self._survey.clock)
            for name, windows in by_pool(rows, self.rules):
                if name not in copies:
                    pool = self._pools.get(name)
                    settings = pool.settings if pool else self.rules.pool(name)
                    model = PoolModel.restore(settings, pool.model.save()) if pool else PoolModel(settings)
                    if not (pool and pool.standing.open_windows):
                        model.clear_open(self._survey.clock)
                    copies[name] = Pool.start(name, self.generation, model)
                    copies[name].standing.version, copies[name].standing.time = self._head.changes, self._head.clock
                (copies[name].model.learn if closed else copies[name].model.learn_open)(windows)
        return [pool for name in names if (pool := copies.get(name) or self._pools.get(name))]

    def _records(self, pool: Pool, kinds: Sequence[SnapshotKind]) -> list[dict[str, Any]]:
        version, time = pool.standing.version, _time_of(pool.standing.time)
        head = {"schema": SCHEMA, "pool": pool.key.pool, "version": version, "time": time}
        derived = [(self._with_probation([name]) or [Pool.start(name, self.generation)])[0] for name in pool.derived]
        bodies = pool.model.records(kinds, [each.model for each in derived])
        return [
            {"kind": kind} | head | body | (phase_keys(pool.key, self.generation) if kind == "weights" else {})
            for kind, body in zip(kinds, bodies, strict=True)
        ]

    def _result(self, pool: Pool) -> ResultRecord:
        return result_record(pool.key, self._records(pool, ["weights"])[0], pool.table, self.generation)

    def _listed(self, names: Iterable[str]) -> list[str]:
        """Those that users know as pools."""
        return [name for name in names if is_in_force(name) and name not in self.generation.removed]

    def _is_removed(self, name: str) -> bool:
        return PoolKey.of(name).pool in self.generation.removed

    def _due(self, pools: list[Pool], now_ms: int | None) -> list[Pool]:
        """The declared pools first. The others take turns, at a pace that leaves time for those."""
        declared, discovered = list[Pool](), list[Pool]()
        queued = sum(not pool.is_declared for pool in pools) - _DISCOVERED_AT_ONCE
        turn_ms = PAUSE_MS_PER_POOL * self.shards * queued
        for pool in pools:
            due, pause_ms = (declared, 0) if pool.is_declared else (discovered, turn_ms)
            last, pause_ms = pool.published_ms, max(pause_ms, pool.settings.publish_every)
            has_waited = last is None or (now_ms is not None and now_ms >= last + pause_ms)
            if pool.standing.version != pool.published_version and has_waited:
                due.append(pool)
        return declared + sorted(discovered, key=lambda pool: pool.published_ms or 0)[:_DISCOVERED_AT_ONCE]

    def _digest(self, rows: Table) -> None:
        """Adds these open windows to their pools' digests."""
        names, quiet = rows.names["pool"], dict[int, Standing]()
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
        newcomers = [name for name in arriving if name not in self._pools and not self._is_removed(name)]
        if (excess := len(self._pools) + len(newcomers) - limits.POOLS) > 0:
            idle = (self._pools[name] for name in self._pools.keys() - arriving)
            stale = [
                each for each in idle if not each.is_declared and each.is_idle_since(self._head.clock - _STALE_AFTER)
            ]
            for pool in sorted(stale, key=lambda each: each.standing.version)[:excess]:
                self._drop(pool.name)
        for name in newcomers[: max(0, limits.POOLS - len(self._pools))]:
            self._start(name)

    def _ours(self, names: Iterable[str]) -> list[str]:
        ordered = tuple(sorted(names))
        return list(compress(ordered, shard_of(pool_hashes(ordered), self.shards) == self.shard))

    def _named(self) -> set[str]:
        """The pools that have a model before they have a window."""
        generation, rules = self.generation, self.rules
        names = {*rules.pools, *({*generation.salts, *generation.timelines} - generation.removed.keys())}
        if rules.has_derived:
            names |= {
                *(each for name in names for each in rules.derived_from(name)),
                *filter(None, [rules.overall_name]),
            }
        return names

    def _start(self, name: str) -> None:
        pool = self._pools[name] = Pool.start(name, self.generation)
        self._show_anew(pool)

    def _show_anew(self, pool: Pool) -> None:
        if pool.is_shown:
            self._gone.discard(pool.name)
        pool.published_ms = None
        self._touch(pool)

    def _drop(self, name: str) -> None:
        if self._pools.pop(name).is_shown:
            self._gone.add(name)
        self._head.survey_changes += bool(self._survey.funnels.closed.pop(name, None))

    def _touch(self, pool: Pool) -> None:
        self._give_version(pool)
        # The same open windows may be read in another way from now on.
        pool.standing.open_digest = None

    def _give_version(self, pool: Pool) -> None:
        """A derived pool's figures are published in its source's record."""
        source = self._pools.get(pool.key.source.name) if pool.key.derived else None
        for each in filter(None, (pool, source)):
            each.standing.version, each.standing.time = self._next_change(), self._head.clock

    def _next_change(self) -> int:
        self._head.changes += 1
        return self._head.changes


# The pools that a round changed all have its time.
_time_of = lru_cache(maxsize=16)(format_time)
