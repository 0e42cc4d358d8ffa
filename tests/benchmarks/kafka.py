"""What `run` costs on a real broker: `python -m tests.benchmarks.kafka [backlog live large ...]`.

CPU time and memory are the workers' own, start-up included; the broker's are not counted.
"""

import argparse
import json
import random
import shutil
import time
from datetime import UTC, datetime

import numpy as np
import psutil

from stream_app.runners.local.folder import Folder
from stream_app.runners.local.journal import Journal
from stream_app.runners.local.state import State
from stream_app.settings.load import load_settings
from stream_app.stages.generations import first_generation
from stream_app.stages.messages import Delivery, Envelope, Rows
from stream_app.stages.storage.table import Table
from stream_app.times import now_ms
from tests.kafka.broker import Broker
from tests.kafka.rig import Rig

DAY = 86_400
POOLS = [f"pool-{number}" for number in range(20)]
IMPRESSION = (
    '{"type":"impression","id":"%036x","time":"%s","pool":"%s","visitor":"%036x","lines":%s,"context":{"device":"%s"}}'
)
OUTCOME = '{"type":"outcome","id":"%036x","time":"%s","visitor":"%036x","name":"report_saved","value":%d}'
EVENTS_PER_VISITOR = 1.25
SHARDS = 8
CAP_MEMORY = "import resource\nresource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))"


class Bench(Rig):
    """Default settings, and unkeyed events of about 220 bytes."""

    def __init__(self, broker, partitions=4, **defaults):
        super().__init__(broker)
        self.kafka, self.defaults = {"bootstrap": broker.bootstrap, "prefix": self.prefix}, defaults
        self.create_sources(partitions)
        self.producer = broker.producer(compression_type="lz4", linger_ms=20)
        self._rng, self.peak_mib = random.Random(), 0
        self._pages = [json.dumps([f"line-{at}" for at in self._rng.sample(range(30), 3)]) for _ in range(4096)]

    def __exit__(self, *error):
        super().__exit__(*error)
        for topic in self.broker.admin.list_topics(timeout=60).topics:
            if topic.startswith(self.prefix):
                self.delete_topic(topic)

    def visit(self, visitors, start, end):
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
        return {
            each["pool"]: each["observations"]
            for each in self.latest("snapshots").values()
            if each["kind"] == "weights"
        }

    def has_caught_up(self, since):
        return self.status("clock").get("clock", 0) > since * 1000 and self.has_had_a_round(0)

    def has_had_a_round(self, since):
        status = self.latest("status")
        return all(status.get(f"survey/{shard}/0", {}).get("clock", 0) > since * 1000 for shard in range(SHARDS))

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
    return history(broker, 5e6 * scale, 4, [1, 2] * 3)


def partitions(broker, scale):
    """The same from 64 partitions a topic."""
    return history(broker, 5e6 * scale, 64, [1])


def cold(broker, scale):
    """20 million events."""
    return history(broker, 20e6 * scale, 4, [1])


def feed_live(bench, seconds, rate=1_600):
    """2,000 events a second, in batches of 100."""
    began = time.time()
    for step in range(seconds * 20):
        time.sleep(max(0, began + step / 20 - time.time()))
        bench.visit(rate // 20, time.time(), time.time())


def live(broker, scale, partitions=4):
    """2,000 events a second for two minutes, with a million windows open."""
    with Bench(broker, partitions) as bench:
        bench.visit(int(1e6 * scale), time.time() - 10 * DAY, time.time())
        since = time.time()
        bench.start()
        bench.wait(lambda: bench.has_caught_up(since))
        return {"percent_of_a_core": bench.percent_of_a_core(lambda: feed_live(bench, 120)), "mib": bench.mib()}


def live64(broker, scale):
    """The same from 64 partitions a topic."""
    return live(broker, scale, 64)


def write_large_folder(path, bench, open_windows, remembered):
    """Straight into the join's stores, since events enough would take an hour to send."""
    rng, now, step = np.random.default_rng(0), now_ms(), 1 << 17
    names = {"pool": tuple(sorted(POOLS)), "lines": tuple(sorted(f"line-{at}" for at in range(30)))}
    with Folder(path, create=True) as folder:
        state = State(folder, SHARDS, uses_cache=True)
        journal = Journal(folder, state)
        journal.announce(first_generation(load_settings(bench.config()).rules, now))
        state.apply(journal.take())
        for kind, count, days in (("remembered", remembered, (180, 17)), ("impressions", open_windows, (16, 0))):
            for start in range(0, count, step):
                age = days[0] + (days[1] - days[0]) * (start + np.arange(step)) / count
                ids, times = rng.integers(1 << 64, size=step, dtype=np.uint64), now - (age * 1000 * DAY).astype(int)
                shard = start // step % SHARDS
                ids = ids >> np.uint64(32) << np.uint64(32) | np.uint64(shard << 29) | ids & np.uint64((1 << 29) - 1)
                zeros = np.zeros(step, np.int8)
                columns = {"key": ids, "visitor": ids, "time": times, "arrival": times, "holdout": zeros != 0}
                columns |= {"pool": rng.integers(20, size=step, dtype=np.int8), "context": zeros, "eligible": zeros - 1}
                columns["lines"] = rng.integers(10, size=(step, 3), dtype=np.int8) + np.int8([0, 10, 20])
                columns["closed_day"] = (times // (1000 * DAY) + 17).astype(np.uint16)
                columns["salt"] = zeros.astype(np.uint16)
                columns["propensities"] = rng.uniform(0.01, 1, (step, 3)).astype(np.float32)
                rows = Table(columns, names | {"context": ("{}",), "eligible": ()})
                message = Rows(0, "inherited" if kind == "remembered" else kind, rows)
                state.stages.deliver([Delivery("join", shard, Envelope(message))])
        folder.checkpoint(*state.checkpoint())


def large(broker, scale):
    """30 million open windows and 100 million remembered: a start without the cache, one with it, and live events."""
    figures = {}
    with Bench(broker) as bench:
        write_large_folder(bench.folder / "data", bench, int(30e6 * scale), int(100e6 * scale))
        bench.command("move", "--data", bench.folder / "data").check_returncode()
        shutil.rmtree(bench.folder / "data")
        for start in ("cold", "cached"):
            since, began, worker = time.time(), time.monotonic(), bench.start(before=CAP_MEMORY)
            bench.wait(lambda: worker.request("/health/ready")[0] == 200)  # noqa: B023
            figures[f"{start}_ready_seconds"] = round(time.monotonic() - began, 1)
            figures[f"{start}_cpu_seconds"] = round(ready_cpu := sum(bench.cpu()), 1)
            # Each start names a new settings file, and so brings a round.
            bench.wait(lambda: bench.has_had_a_round(since))  # noqa: B023
            figures[f"{start}_round_cpu_seconds"] = round(sum(bench.cpu()) - ready_cpu, 1)
            if start == "cold":
                figures["stop_seconds"] = bench.retire()
        figures["percent_of_a_core_between_rounds"] = bench.percent_of_a_core(lambda: feed_live(bench, 60))
        figures["cache_mib"] = sum(path.stat().st_size for path in (bench.folder / "cache").rglob("*")) >> 20
        return figures | {"peak_mib": max(bench.peak_mib, bench.mib())}


if __name__ == "__main__":
    cases = {case.__name__: case for case in (backlog, partitions, live, live64, large, cold)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"some of {', '.join(cases)}; all by default")
    parser.add_argument("--scale", type=float, default=1, help="a factor on every size")
    arguments = parser.parse_args()
    with Broker() as running:
        for name in arguments.cases or cases:
            print(name, json.dumps(cases[name](running, arguments.scale)), flush=True)
