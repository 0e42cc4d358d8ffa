"""How many workers a load can use: the share of the work that falls to the one shard of the bookkeeper.

The stages run in this process, with every message encoded and decoded as for Kafka, and a checkpoint after each round.
Fetching from the sources is left out, which makes that share seem a little larger.
"""

import argparse
import time
from collections import Counter, deque
from itertools import groupby

import numpy as np
import orjson

from stream_app.runners.embedded import Embedded
from stream_app.settings.rules import Rules
from stream_app.stages.generations import first_generation
from stream_app.stages.intake.stage import SLICE_EVENTS, Batch, Intake
from stream_app.stages.messages import BOOKKEEPER, Envelope, Watermark, to_conductor
from stream_app.stages.storage import wire
from stream_app.times import parse_time
from stream_app.tuning import tune_process
from tests.benchmarks.load import DAY, Load
from tests.benchmarks.site import site_events


class Timed:
    def __init__(self, shards):
        self.shards, self.seconds = Embedded(shards).shards, Counter()

    def spend(self, stage, work, *arguments):
        began = time.process_time()
        result = work(*arguments)
        self.seconds[stage] += time.process_time() - began
        return result

    def deliver(self, sender, deliveries):
        queue = deque(self.spend(sender, encoded, deliveries))
        while queue:
            stage, number, data = queue.popleft()
            if shard := self.shards.get((stage, number)):
                queue += self.spend(stage, applied, shard, data)

    def save_and_report(self, now):
        for (stage, _), shard in self.shards.items():
            self.spend(stage, lambda: ([*map(list, shard.checkpoint())], [*shard.stage.reports(now, False)]))  # noqa: B023


def encoded(deliveries):
    return [(stage, number, wire.encode(envelope)) for stage, number, envelope in deliveries]


def applied(shard, data):
    return encoded(shard.apply(shard.offset, wire.decode(data, Envelope)))


def measure(name, timed_events, shards, days_per_round):
    generation, stages, read = first_generation(Rules({}), 0), Timed(shards), 0
    stages.deliver("intake", [to_conductor(generation)])
    intake = Intake(generation, shards)
    for period, events in groupby(timed_events, lambda each: each[0] // (days_per_round * DAY)):
        records, now = [orjson.dumps(event) for _, event in events], (period + 1) * days_per_round * DAY
        for start in range(0, len(records), SLICE_EVENTS):
            some = records[start : start + SLICE_EVENTS]
            stages.spend(
                "intake", intake.read, some, "native", Batch("load", np.arange(read, read := read + len(some)))
            )
            if intake.unflushed >= 200_000:
                stages.deliver("intake", intake.flush())
        stages.deliver("intake", intake.flush())
        stages.deliver("intake", [to_conductor(Watermark(now, generation.number, pace="now"))])
        stages.save_and_report(now)
    total = stages.seconds.total()
    shares = ", ".join(f"{stage} {seconds / total:.1%}" for stage, seconds in stages.seconds.most_common())
    print(f"{name}: {read:,} events in {total:.1f} s: {shares}: {total / stages.seconds[BOOKKEEPER]:.0f} workers")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--visitors", type=int, default=1_000_000)
    parser.add_argument("--shards", type=int, default=32)
    parser.add_argument("--days-per-round", type=int, default=15)
    options = parser.parse_args()
    tune_process()
    site = [(parse_time(event["time"]), event) for event in site_events(options.visitors // 50)]
    outcomes = [(ms, event | {"type": "outcome"} if event["type"] == "other" else event) for ms, event in site]
    for name, events in (("race", Load(options.visitors).events()), ("site", site), ("all outcomes", outcomes)):
        measure(name, events, options.shards, options.days_per_round)


if __name__ == "__main__":
    main()
