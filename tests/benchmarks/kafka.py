"""What `run` costs on a real broker: `python -m tests.benchmarks.kafka [backlog live restore ...]`.

CPU time and memory are the workers' own, start-up included; the broker's are not counted.
"""

import argparse
import json
import random
import time
from collections import defaultdict
from datetime import UTC, datetime

import numpy as np
import psutil

from tests.kafka.broker import Broker
from tests.kafka.rig import Rig

DAY = 86_400
POOLS = [f"pool-{number}" for number in range(20)]
IMPRESSION = (
    '{"type":"impression","id":"%036x","time":"%s","pool":"%s","visitor":"%036x","lines":%s,"context":{"device":"%s"}}'
)
OUTCOME = '{"type":"outcome","id":"%036x","time":"%s","visitor":"%036x","name":"report_saved","value":%d}'
EVENTS_PER_VISITOR = 1.25


class Bench(Rig):
    """Default settings, and unkeyed events of about 220 bytes."""

    def __init__(self, broker, partitions=4, **defaults):
        super().__init__(broker)
        self.kafka, self.defaults = {"bootstrap": broker.bootstrap, "prefix": self.prefix}, defaults
        self.create_sources(partitions)
        self.producer = broker.producer(compression_type="lz4", linger_ms=20)
        self._rng, self.peak_mib = random.Random(), 0
        self._pages = [json.dumps([f"line-{at}" for at in self._rng.sample(range(30), 3)]) for _ in range(4096)]
        self.times = defaultdict(list)
        """Of each pool's impressions."""

    def __exit__(self, *error):
        super().__exit__(*error)
        for topic in self.broker.admin.list_topics(timeout=60).topics:
            if topic.startswith(self.prefix):
                self.delete_topic(topic)

    def visit(self, visitors, start, end, keep_times=False):
        """So many visitors, evenly between two epoch times. One in four has an outcome."""
        bits, produce = self._rng.getrandbits, self.producer.produce
        for number in range(visitors):
            if number % 10 == 0:
                moment = round(start + (end - start) * number / visitors, 3)
                text = datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
                self.producer.poll(0)
            pool, visitor, device = POOLS[bits(16) % 20], bits(144), ("mobile", "desktop")[bits(1)]
            produce(self.impressions, IMPRESSION % (bits(144), text, pool, visitor, self._pages[bits(12)], device))
            if number % 4 == 0:
                produce(self.outcomes, OUTCOME % (bits(144), text, visitor, 1 + bits(2)))
            if keep_times:
                self.times[pool].append(moment)
        self.producer.flush()

    def wait(self, condition):
        while not condition():
            assert all(worker.is_running for worker in self.workers), "a worker has exited"
            self.peak_mib = max(self.peak_mib, self.mib())
            time.sleep(0.1)

    def mib(self):
        return sum(psutil.Process(worker.process.pid).memory_info().rss for worker in self.workers) >> 20

    def cpu(self):
        return [sum(psutil.Process(worker.process.pid).cpu_times()[:2]) for worker in self.workers]

    def percent_of_a_core(self, activity):
        cpu, began = sum(self.cpu()), time.monotonic()
        activity()
        return round(100 * (sum(self.cpu()) - cpu) / (time.monotonic() - began), 1)

    def observations(self):
        return {each["pool"]: each["observations"] for each in self.latest("snapshots").values() if "lines" in each}

    def has_caught_up(self, since):
        return self.status("clock").get("clock", 0) > since * 1000 and self.status("survey/0/0").get("clock", 0) > 0

    def retire(self):
        began = time.monotonic()
        while self.workers:
            self.workers.pop().stop()
        return round(time.monotonic() - began, 1)


def drain(bench, visitors, workers):
    """Learns the whole backlog under a new prefix."""
    bench.kafka["prefix"] = bench.prefix = f"{bench.impressions.removesuffix('-impressions')}-{time.time_ns()}"
    bench.peak_mib, began = 0, time.monotonic()
    for _ in range(workers):
        # On one core, since two busy hardware threads slow each other down, which would count as CPU time.
        bench.start(before="import os\nos.sched_setaffinity(0, {max(os.sched_getaffinity(0))})")
    bench.wait(lambda: sum(bench.observations().values()) == visitors)
    cpu = bench.cpu()
    figures = {
        "events_per_cpu_second": round(visitors * EVENTS_PER_VISITOR / sum(cpu)),
        "cpu_seconds": [round(each, 1) for each in cpu],
        "wall_seconds": round(time.monotonic() - began, 1),
        "peak_mib": bench.peak_mib,
    }
    bench.retire()
    return figures


def history(broker, events, partitions, workers):
    with Bench(broker, partitions, grace="0s", publish_every="1s") as bench:
        prefix, visitors = bench.prefix, int(events / EVENTS_PER_VISITOR)
        bench.visit(visitors, time.time() - 80 * DAY, time.time() - 20 * DAY)
        figures = [drain(bench, visitors, count) for count in workers]
        bench.prefix = prefix
        return figures


def backlog(broker, scale):
    """5 million events, by one worker and by two, in turn."""
    return history(broker, 5e6 * scale, 4, [1, 2, 1, 2])


def partitions(broker, scale):
    """The same from 64 partitions a topic."""
    return history(broker, 5e6 * scale, 64, [1])


def cold(broker, scale):
    """20 million events."""
    return history(broker, 20e6 * scale, 4, [1])


def live(broker, scale, partitions=4):
    """2,000 events a second in batches of 100, with a million windows open, which close as fast as they open."""
    rate, seconds, publish_every = 1_600, 70, 10
    window = round(1e6 * scale / rate)
    with Bench(broker, partitions, window=f"{window}s", grace="1s", publish_every=f"{publish_every}s") as bench:
        bench.visit(window * rate, time.time() - window, time.time(), keep_times=True)
        since = time.time()
        bench.start()
        bench.wait(lambda: bench.has_caught_up(since) and bench.observations())
        time.sleep(5)
        began, seen = time.time(), len(bench.records("snapshots"))

        def feed():
            for step in range(seconds * 20):
                time.sleep(max(0, began + step / 20 - time.time()))
                bench.visit(rate // 20, time.time(), time.time(), keep_times=True)

        percent = bench.percent_of_a_core(feed)
        delays, closed = [], {}
        # A snapshot's timestamp is the moment at which it was sent.
        for number, message in enumerate(bench.messages_now(bench.topic("snapshots"))):
            if (record := json.loads(message.value()))["kind"] == "weights":
                pool, count = record["pool"], record["observations"]
                due = np.array(bench.times[pool][closed.get(pool, 0) : count]) + window + 1
                delays += list(message.timestamp()[1] / 1000 - due[(due > began) & (number >= seen)])
                closed[pool] = count
        late = np.percentile(delays, [50, 99]).round(2).tolist()
        return {"percent_of_a_core": percent, "due_to_snapshot_p50_p99": late, "publish_every": publish_every}


def live64(broker, scale):
    """The same from 64 partitions a topic."""
    return live(broker, scale, 64)


def restore(broker, scale):
    """10 million open windows: their memory, an idle worker, a stop, and a start."""
    visitors = int(10e6 * scale)
    with Bench(broker) as bench:
        since = time.time()
        bench.start()
        bench.wait(lambda: bench.has_caught_up(since))
        empty_mib = bench.mib()
        bench.visit(visitors, time.time() - 10 * DAY, time.time())
        bench.wait(lambda: bench.status("account").get("read") == visitors * EVENTS_PER_VISITOR)
        time.sleep(32)  # For a checkpoint.
        figures = {"bytes_per_visitor": ((bench.mib() - empty_mib) << 20) // visitors}
        figures["stop_seconds"] = bench.retire()
        began, worker = time.monotonic(), bench.start()
        bench.peak_mib = 0
        bench.wait(lambda: worker.request("/health/ready")[0] == 200)
        figures |= {"ready_seconds": round(time.monotonic() - began, 1), "cpu_seconds": round(sum(bench.cpu()), 1)}
        figures["restoring_peak_mib"] = bench.peak_mib
        # Open windows are counted for the dashboard at the start, and at this size next in about 13 minutes.
        figures["percent_of_a_core_while_counting"] = bench.percent_of_a_core(lambda: time.sleep(10))
        return figures | {"idle_percent_of_a_core": bench.percent_of_a_core(lambda: time.sleep(35))}


if __name__ == "__main__":
    cases = {case.__name__: case for case in (backlog, partitions, live, live64, restore, cold)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"some of {', '.join(cases)}; all by default")
    parser.add_argument("--scale", type=float, default=1, help="a factor on every size")
    arguments = parser.parse_args()
    with Broker() as running:
        for name in arguments.cases or cases:
            print(name, json.dumps(cases[name](running, arguments.scale)), flush=True)
