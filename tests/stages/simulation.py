"""A cluster with no broker: lists for logs, and workers that move one write at a time, in a seeded order.

A worker may crash between any two writes. It may also lose its work to another and carry on unaware.
"""

import json
from collections import Counter, defaultdict

import numpy as np

from stream_app import migration
from stream_app.settings.load import load_settings
from stream_app.stages.generations import first_generation
from stream_app.stages.intake.stage import Batch, Intake
from stream_app.stages.messages import Watermark, shard_count, to_conductor
from stream_app.stages.shard import STAGES, Shard, encode_delivery
from stream_app.times import DAY

IDLE = "idle"


class Simulation:
    def __init__(self, rng, config, shards, partitions):
        self.rng, self.shards = rng, shards
        self.generation = first_generation(load_settings(config).rules, 0)
        self.sources = [[] for _ in range(partitions)]
        self.committed = [0] * partitions
        self.logs, self.changelogs = defaultdict(list), defaultdict(dict)
        self.now, self.watermark = 0, 0
        self.faults = Counter()
        self.jobs = [(self._intake, partition) for partition in range(partitions)] + [(self._clock,)]
        self.jobs += [(self._shard, stage, n) for stage in STAGES for n in range(shard_count(stage, shards))]
        self.owners = {job: self._start(job) for job in self.jobs}
        self.stale = []
        self.latest, self.reports = {}, []
        self._send(to_conductor(self.generation))

    def produce(self, time, record):
        self.now = max(self.now, time)
        self.rng.choice(self.sources).append((time, record))

    def run(self, steps, fault_rate):
        for _ in range(steps):
            job = self.rng.choice(self.jobs)
            if self.rng.random() < fault_rate:
                fault = self.rng.choice(["crash", "stale owner"])
                self.faults[fault] += 1
                if fault == "stale owner":
                    self.stale = [*self.stale[-5:], self.owners[job]]
                self.owners[job] = self._start(job)
            next(self.rng.choice(self.stale) if self.stale and self.rng.random() < 0.25 else self.owners[job])

    def finish(self):
        """Stale owners have their last say. Then everything restarts from what is stored, and drains."""
        for owner in self.stale:
            for _ in range(30):
                next(owner)
        self.owners = {job: self._start(job) for job in self.jobs}
        # One to end the round in hand, one to close all, and one to let go of what repeats had held.
        for _ in range(3):
            self.now += DAY
            while any([next(owner) != IDLE for owner in self.owners.values()]):  # noqa: C419
                pass

    def observations(self):
        """Repeated batches must be identical, and are counted once."""
        batches = {}
        for record in map(json.loads, self.logs["observations", 0]):
            assert batches.setdefault(record["batch"], record) == record
        for batch in batches.values():
            names = batch["names"]
            columns = (batch[key] for key in ("pool", "time", "lines", "reward"))
            for at, (pool, time, page, reward) in enumerate(zip(*columns, strict=True)):
                lines = tuple(names["lines"][line] for line in page if line >= 0)
                odds = batch["propensities"][at] if batch.get("propensities") else [None] * len(lines)
                yield names["pool"][pool], time, lines, tuple(odds[: len(lines)]), reward

    def stages(self, name):
        return [shard.stage for (stage, _), shard in self.latest.items() if stage == name]

    def _start(self, job):
        return job[0](*job[1:])

    def _send(self, delivery):
        self.logs[delivery.destination, delivery.shard].append(encode_delivery(delivery))

    def _intake(self, partition):
        intake, position = Intake(self.generation, self.shards), self.committed[partition]
        while True:
            records = self.sources[partition][position : position + self.rng.randint(1, 12)]
            if not records:
                yield IDLE
                continue
            times, values = zip(*records, strict=True)
            offsets = np.arange(position, position + len(records))
            intake.read(values, "native", Batch(f"events:{partition}", offsets, self.now, np.array(times)))
            position += len(records)
            for delivery in intake.flush():
                self._send(delivery)
                yield
            if self.rng.random() < 0.7 or position == len(self.sources[partition]):
                self.committed[partition] = max(self.committed[partition], position)

    def _clock(self):
        while True:
            time, ends = self.now, [len(source) for source in self.sources]
            while any(done < end for done, end in zip(self.committed, ends, strict=True)):
                yield
            if time == self.watermark:
                yield IDLE
                continue
            self._send(to_conductor(Watermark(time, self.generation.number)))
            yield
            self.watermark = time

    def _shard(self, stage, number):
        shard, log, changelog = (
            Shard(stage, number, self.shards),
            self.logs[stage, number],
            self.changelogs[stage, number],
        )
        migration.restore(shard, dict(changelog))
        self.latest[stage, number] = shard
        if shard.unsaved:
            yield from self._save(shard, changelog)
        while True:
            if shard.offset == len(log):
                yield IDLE
                continue
            # Records keep their order only within a partition, and any partition may be slow.
            deliveries = list(migration.apply(shard, shard.offset, log[shard.offset]))
            turns = {delivery[:2]: self.rng.random() for delivery in deliveries}
            for delivery in sorted(deliveries, key=lambda delivery: turns[delivery[:2]]):
                self._send(delivery)
                yield
            yield
            if self.rng.random() < 0.1:
                self.reports += shard.stage.reports(self.now, everything=True)
            if self.rng.random() < 0.15:
                yield from self._save(shard, changelog)

    def _save(self, shard, changelog):
        for step in shard.checkpoint():
            writes = list(step)
            for key, value in self.rng.sample(writes, len(writes)):
                if value is None:
                    changelog.pop(key, None)
                else:
                    changelog[key] = value
                yield
