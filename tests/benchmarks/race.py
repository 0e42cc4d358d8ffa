"""stream-app against other engines: `python -m tests.benchmarks.race [CONTENDER ...]`.

The contenders take turns on one backlog, each pinned to one core, until they have the right count and mean reward for
every pool. CPU time and memory are the contender's own, start-up included. It needs Linux, a JDK 17, Maven and uv.
"""

import argparse
import compileall
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import orjson
import psutil
from confluent_kafka import Consumer, TopicPartition

import stream_app
from tests.benchmarks.load import DAY, START, Load, iso
from tests.kafka.broker import CACHE, Broker, unique

PEERS = Path(__file__).parent / "peers"
PARTITIONS, PATIENCE_SECONDS = 4, 1800
SOURCES = ("load.impressions", "load.outcomes")
CONFIG = """
sources = [{{topic = "load.impressions"}}, {{topic = "load.outcomes"}}]
kafka = {{bootstrap = "{bootstrap}", prefix = "{prefix}"}}
http.bind = "127.0.0.1:0"
[defaults]
publish_every = "1s"
"""


class Contender(NamedTuple):
    command: list[str]
    needs: str = ""
    """Of a peer: "java", or a Python package."""
    defaults: str = ""
    forgets: bool = False
    """The adaptive model's mean reward leans to recent days, so only its counts are judged."""

    @property
    def reads_a_file(self):
        return "{file}" in self.command


OURS = [sys.executable, "-c", "from stream_app.cli.main import main; main()"]
RUN, REPLAY = [*OURS, "run", "--config", "{config}"], [*OURS, "replay", "{file}", "--config", "{config}", "--json"]
JAVA, WHERE = ["java", "-XX:+UseSerialGC", "-Xmx4g", "-Xmn512m"], ["{bootstrap}", "load", "{prefix}"]
CONTENDERS = {
    "stream-app": Contender(RUN, forgets=True),
    "stream-app-plain": Contender(RUN, defaults='model = "plain"\nbleed = 1.0'),
    "flink": Contender([*JAVA, "FlinkJob", *WHERE], "java"),
    "streams": Contender([*JAVA, "StreamsJob", *WHERE, "memory"], "java"),
    "streams-rocksdb": Contender([*JAVA, "StreamsJob", *WHERE, "rocksdb"], "java"),
    "quix": Contender([sys.executable, str(PEERS / "quix_job.py"), *WHERE], "quixstreams==3.28.1"),
    "replay": Contender([*REPLAY, "--as-of", iso(START + 120 * DAY)], forgets=True),
    "duckdb": Contender([sys.executable, str(PEERS / "duckdb_job.py"), "{file}"], "duckdb==2.0.0"),
}


class Cost(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    peak_mib: int


def install(needs):
    """Fetches and builds a peer outside the project's environment, and returns the variables that find it."""
    if not needs:
        compileall.compile_dir(Path(stream_app.__file__).parent, quiet=1)
        return {}
    folder = CACHE / "race" / needs
    if needs != "java":
        subprocess.run(
            ["uv", "pip", "install", "-q", "--compile", "-p", sys.executable, "-t", folder, needs], check=True
        )
        return {"PYTHONPATH": str(folder)}
    maven = ["mvn", "--batch-mode", "--quiet", "--file", PEERS / "pom.xml", "dependency:copy-dependencies"]
    subprocess.run([*maven, f"-DoutputDirectory={folder}/jars"], check=True, stdout=sys.stderr)
    classes = f"{folder}:{folder}/jars/*"
    subprocess.run(["javac", "-proc:none", "-cp", classes, "-d", folder, *PEERS.glob("*.java")], check=True)
    return {"CLASSPATH": classes}


def fill_topics(broker, load, keyed):
    for topic in SOURCES:
        broker.create_topic(topic, PARTITIONS)
    producer = broker.producer(linger_ms=100, compression_type="lz4", partitioner="murmur2_random")
    for count, (ms, event) in enumerate(load.events(), 1):
        producer.produce(
            f"load.{event['type']}s", orjson.dumps(event), event["visitor"] if keyed else None, timestamp=ms
        )
        if count % 10_000 == 0:
            producer.poll(0)
    # Engines that take their clock from events need later ones, on every partition, to close the last windows.
    for ms in (START + 120 * DAY, START + 121 * DAY):
        tail = orjson.dumps({"type": "outcome", "time": iso(ms), "visitor": "tail"})
        for topic in SOURCES:
            for partition in range(PARTITIONS):
                producer.produce(topic, tail, "tail", partition=partition, timestamp=ms)
    producer.flush()
    return count


def fill_file(path, load):
    with path.open("wb") as file:
        return sum(file.write(orjson.dumps(event) + b"\n") > 0 for _, event in load.events())


class Heat:
    """One contender's turn."""

    def __init__(self, contender, load, folder):
        self._contender, self._load, self._folder = contender, load, folder
        self._wrong = set(load.observations)

    def on_file(self, path, variables):
        cost = self._run({"file": path}, "[defaults]\n", variables, lambda: time.sleep(0.05))
        self._judge((self._folder / "output").read_bytes().splitlines())
        return self._if_right(cost)

    def on_kafka(self, broker, variables):
        prefix = unique("race")
        broker.create_topic(f"{prefix}.snapshots", cleanup_policy="compact")
        fields = {"bootstrap": broker.bootstrap, "prefix": prefix}
        with closing(Consumer({"bootstrap.servers": broker.bootstrap, "group.id": unique("judge")})) as consumer:
            consumer.assign([TopicPartition(f"{prefix}.snapshots", 0, 0)])

            def watch():
                self._judge(each.value() for each in consumer.consume(1000, 0.2) if each.value() and not each.error())

            cost = self._run(fields, CONFIG.format(**fields), variables, watch)
        topics = [name for name in broker.admin.list_topics(timeout=60).topics if name.startswith(prefix)]
        for deleted in broker.admin.delete_topics(topics).values():
            deleted.result()
        return self._if_right(cost)

    def _run(self, fields, config, variables, watch):
        """Until every pool is right, or the contender ends."""
        folder, core = self._folder, max(os.sched_getaffinity(0))
        (folder / "config.toml").write_text(config + self._contender.defaults)
        command = [word.format(config=folder / "config.toml", **fields) for word in self._contender.command]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("STREAM_APP_")}
        environment = inherited | variables | {"TMPDIR": str(folder)}
        with (folder / "output").open("wb") as output, (folder / "log").open("wb") as log:
            began, peak = time.monotonic(), 0
            process = psutil.Popen(
                ["taskset", "-c", str(core), *command], cwd=folder, env=environment, stdout=output, stderr=log
            )
        try:
            while self._wrong and process.status() != psutil.STATUS_ZOMBIE:
                with suppress(psutil.ZombieProcess):
                    peak = max(peak, process.memory_info().rss)
                watch()
                if time.monotonic() > began + PATIENCE_SECONDS:
                    break
            return Cost(sum(process.cpu_times()[:4]), time.monotonic() - began, peak >> 20)
        finally:
            process.kill()
            process.wait()

    def _judge(self, records):
        for record in map(json.loads, records):
            if record.get("kind") == "weights" and (pool := record["pool"]) in self._wrong:
                count, mean = self._load.observations[pool], self._load.rewards[pool] / self._load.observations[pool]
                if record["observations"] == count and (
                    self._contender.forgets or math.isclose(record["mean_reward"], mean)
                ):
                    self._wrong.remove(pool)

    def _if_right(self, cost):
        if self._wrong:
            sys.exit(f"{(self._folder / 'log').read_text()[-3000:]}\nNo right answer for {len(self._wrong)} pools")
        return cost


def print_table(costs, events):
    """Each round's ratio is to the fastest peer of that round, since the machine's speed drifts between rounds."""
    peers = [each for name, each in costs.items() if CONTENDERS[name].needs]
    fastest = [min(cost.cpu_seconds for cost in turns) for turns in zip(*peers or costs.values(), strict=True)]
    print(f"{events:,} events; medians of {len(fastest)} rounds\n")
    print("| Contender | Events per CPU second | Against the fastest peer | By round | Wall seconds | Peak MiB |")
    print("|---|---|---|---|---|---|")
    for name, turns in costs.items():
        cpu, wall, peak = map(median, zip(*turns, strict=True))
        ratios = [best / turn.cpu_seconds for best, turn in zip(fastest, turns, strict=True)]
        against = f"{median(ratios):.2f} | {', '.join(f'{each:.2f}' for each in ratios)}" if peers else "- | -"
        print(f"| {name} | {events / cpu:,.0f} | {against} | {wall:.1f} | {peak:,.0f} |")


def race(names, load, rounds, keyed):
    variables = {needs: install(needs) for needs in {CONTENDERS[name].needs for name in names}}
    costs = {name: [] for name in names}
    with ExitStack() as stack:
        if CONTENDERS[names[0]].reads_a_file:
            source, turn = Path(stack.enter_context(tempfile.TemporaryDirectory()), "events.jsonl"), Heat.on_file
            events = fill_file(source, load)
        else:
            source, turn = stack.enter_context(Broker()), Heat.on_kafka
            events = fill_topics(source, load, keyed)
        for name in list(costs) * rounds:
            with tempfile.TemporaryDirectory() as folder:
                cost = turn(Heat(CONTENDERS[name], load, Path(folder)), source, variables[CONTENDERS[name].needs])
            costs[name].append(cost)
            print(f"{name}: {cost.cpu_seconds:.1f} CPU seconds, {cost.peak_mib} MiB", file=sys.stderr, flush=True)
    print_table(costs, events)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"some of {', '.join(CONTENDERS)}; by default stream-app flink streams"
    )
    parser.add_argument("--visitors", type=int, default=4_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unkeyed", action="store_true", help="sources with no key, which only stream-app can take")
    arguments = parser.parse_args()
    chosen = arguments.names or ["stream-app", "flink", "streams"]
    if unknown := set(chosen) - set(CONTENDERS):
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(CONTENDERS)}")
    if len({CONTENDERS[name].reads_a_file for name in chosen}) > 1:
        parser.error("replay and duckdb read a file, so they race only each other")
    if arguments.unkeyed and any(CONTENDERS[name].needs for name in chosen):
        parser.error("the peers need sources that are keyed by visitor")
    race(chosen, Load(arguments.visitors, arguments.seed), arguments.rounds, not arguments.unkeyed)
