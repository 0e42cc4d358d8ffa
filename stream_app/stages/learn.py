"""Learn: keeps each pool's model, and makes its snapshots. Sharded by pool."""

from collections import Counter
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import orjson

from stream_app import limits
from stream_app.model.observations import Observations
from stream_app.model.pool import PoolModel
from stream_app.stages.fates import entry
from stream_app.stages.generations import Generation
from stream_app.stages.messages import Closed, Message, Output, Report, Tally, shard_of
from stream_app.stages.observations import context_of, pool_hashes
from stream_app.stages.pools import pools_of
from stream_app.stages.stage import Parts, Stage
from stream_app.stages.table import ABSENT, Table, codes_in
from stream_app.times import DAY, format_time

SCHEMA = 1
SnapshotKind = Literal["weights", "agent"]
KINDS: tuple[SnapshotKind, ...] = ("weights", "agent")

# When the limit of pools is reached, a discovered pool that is this small or this stale gives way to a new one.
_PROBATION_OBSERVATIONS, _STALE_AFTER = 10, 90 * DAY


@dataclass
class _Pool:
    model: PoolModel
    measure: str
    reset: int
    version: int = 0
    time: int = 0
    published_version: int = 0
    published_ms: int | None = None


class Learn(Stage):
    def __init__(self, shard: int, shards: int) -> None:
        super().__init__(shard, shards)
        self._pools: dict[str, _Pool] = {}
        self._resets: dict[str, int] = {}
        self._changes = 0
        """Counts every change to any pool here. It gives the versions, which so follow from the log alone."""
        self._clock = 0
        self._gone: set[str] = set()

    @property
    def pools(self) -> list[str]:
        return list(self._pools)

    def configure(self, generation: Generation) -> None:
        super().configure(generation)
        self._resets, self._clock = generation.resets, max(self._clock, generation.time)
        for name, pool in list(self._pools.items()):
            settings = self.rules.pool(name)
            if (pool.measure, pool.reset) == (settings.measure, self._resets.get(name, 0)):
                pool.model.configure(settings)
                self._touch(name)
            else:
                self._start(name)
        declared = tuple(self.rules.pools)
        for name, shard in zip(declared, shard_of(pool_hashes(declared), self.shards).tolist(), strict=True):
            if shard == self.shard and name not in self._pools:
                self._start(name)

    def apply(self, message: Message, sender: str) -> Iterator[Output]:
        if not isinstance(message, Closed):
            return
        self._clock = max(self._clock, message.clock)
        refused: Counter[str] = Counter()
        rows = self._of_current_measure(message.observations)
        refused[entry("observation", "excluded", "closed under earlier settings")] = len(message.observations) - len(
            rows
        )
        names, contexts = rows.names["pool"], [context_of(label) for label in rows.names["context"]]
        line_ids = rows.names["lines"]
        self._admit(rows)
        for code, batch in rows.groups(rows["pool"]):
            if pool := self._pools.get(names[code]):
                time, reward, holdout, lines = batch["time"], batch["reward"], batch["holdout"], batch["lines"]
                observations = Observations(time, reward, holdout, lines, line_ids, batch["context"], contexts)
                reasons = pool.model.learn(observations)
                self._touch(names[code])
            else:
                reasons = {f"over {limits.POOLS:,} pools": len(batch)}
            for reason, count in reasons.items():
                refused[entry("observation", "rejected", reason)] += count
        if counts := dict(+refused):
            yield Output("account", 0, Tally(counts))

    def snapshot(self, name: str, kind: SnapshotKind) -> dict[str, Any] | None:
        if not (pool := self._pools.get(name)):
            return None
        head = {"kind": kind, "schema": SCHEMA, "pool": name, "version": pool.version, "time": format_time(pool.time)}
        return head | (pool.model.weights_record() if kind == "weights" else pool.model.agent_record())

    def reports(self, now_ms: int, everything: bool) -> Iterator[Report]:
        while self._gone:
            name = self._gone.pop()
            yield from (Report("snapshots", f"{name}/{kind}", None) for kind in KINDS)
        for name, pool in self._pools.items():
            if not everything and pool.version == pool.published_version:
                continue
            if (
                everything
                or pool.published_ms is None
                or now_ms >= pool.published_ms + self.rules.pool(name).publish_every
            ):
                pool.published_version, pool.published_ms = pool.version, now_ms
                # The agent goes first, so that whoever sees the weights can count on an agent as new.
                for kind in reversed(KINDS):
                    yield Report("snapshots", f"{name}/{kind}", orjson.dumps(self.snapshot(name, kind)))

    def save(self, parts: Parts) -> dict[str, Any]:
        parts.update({f"pool.{pool.version}": pool.model.save for pool in self._pools.values()})
        pools = [(name, pool.measure, pool.reset, pool.version, pool.time) for name, pool in self._pools.items()]
        return {"changes": self._changes, "clock": self._clock, "pools": pools, "gone": sorted(self._gone)}

    def restore(self, head: dict[str, Any], part: Callable[[str], bytes]) -> None:
        self._changes, self._clock, self._gone = head["changes"], head["clock"], set(head["gone"])
        self._pools = {
            name: _Pool(
                PoolModel.restore(self.rules.pool(name), part(f"pool.{version}")), measure, reset, version, time
            )
            for name, measure, reset, version, time in head["pools"]
        }

    def _of_current_measure(self, rows: Table) -> Table:
        """A join shard may close a few windows before it hears of new settings."""
        pools = pools_of(rows, self.rules)
        wanted = codes_in([each.measure for each in pools.settings], rows.names["measure"], ABSENT)
        current = rows["measure"] == wanted[pools.index].take(rows["pool"])
        return rows if current.all() else rows.take(current)

    def _admit(self, rows: Table) -> None:
        """Starts the pools that are new, busiest first, as far as there is room or a junk name to displace."""
        names = rows.names["pool"]
        if all(name in self._pools for name in names):
            return
        counts = np.bincount(rows["pool"], minlength=len(names))
        arriving = {names[code]: counts[code] for code in (-counts).argsort(kind="stable") if counts[code]}
        newcomers = [name for name in arriving if name not in self._pools]
        is_full = len(self._pools) + len(newcomers) > limits.POOLS
        weak = self._weakest_last(arriving) if is_full else []
        for number, name in enumerate(newcomers):
            if len(self._pools) >= limits.POOLS:
                # Only a first newcomer may displace a larger pool, or a flood of junk would displace them all.
                if not weak or (number and weak[-1][0] > arriving[name]):
                    return
                *_, displaced = weak.pop()
                del self._pools[displaced]
                self._gone.add(displaced)
            self._start(name)

    def _weakest_last(self, arriving: Container[str]) -> list[tuple[int, int, str]]:
        """The discovered pools that may give way, each with its size. A stale one counts as empty."""
        weak = []
        for name, pool in self._pools.items():
            size = 0 if pool.time < self._clock - _STALE_AFTER else pool.model.observations
            if size < _PROBATION_OBSERVATIONS and name not in self.rules.pools and name not in arriving:
                weak.append((size, pool.version, name))
        return sorted(weak, reverse=True)

    def _start(self, name: str) -> None:
        settings = self.rules.pool(name)
        self._pools[name] = _Pool(PoolModel(settings), settings.measure, self._resets.get(name, 0))
        self._gone.discard(name)
        self._touch(name)

    def _touch(self, name: str) -> None:
        self._changes += 1
        self._pools[name].version, self._pools[name].time = self._changes, self._clock
