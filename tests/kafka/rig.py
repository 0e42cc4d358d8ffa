"""Real `stream-app run` processes under one prefix, watched from outside through another Kafka client."""

import asyncio
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from stream_app.audit.trial_files import TrialWriter
from stream_app.kafka.cluster import Cluster
from stream_app.runners.kafka.books import read_trials
from stream_app.settings.kafka import KafkaSettings
from tests.audit.totals import assert_adds_up
from tests.kafka import judge
from tests.kafka.broker import unique
from tests.waiting import eventually

PATIENCE = 150
SESSION_SECONDS = 4


until = partial(eventually, seconds=PATIENCE)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(each)}" for key, each in value.items()) + "}"
    return "[" + ", ".join(map(toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


class Worker:
    def __init__(self, command, log_path, environment=None):
        self._log_path = log_path
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def is_running(self):
        return self.process.poll() is None

    def logs(self, pattern):
        """Waits for a line, and returns its match."""

        def found():
            was_running = self.is_running
            match = re.search(pattern, self.log)
            assert match or was_running, f"the worker ended without logging {pattern!r}"
            return match

        return until(found, f"{pattern!r} in the log")

    @property
    def url(self):
        return self.logs(r"Listening on (http://[\d.:]+)")[1]

    def request(self, path, body=None):
        request = urllib.request.Request(self.url + path, body, {"Content-Type": "application/json"})
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as refusal:
            return refusal.code, refusal.read().decode()

    def ready(self):
        self.logs("Running shards")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        yield
        self.process.send_signal(signal.SIGCONT)

    def fails(self, pattern):
        """It exits by itself, non-zero, and its one error is its last line."""
        assert self.process.wait(PATIENCE) == 1
        lines = self.log.splitlines()
        assert "Traceback" not in self.log
        assert [line for line in lines if re.search("ERROR|^Error", line)] == lines[-1:]
        assert re.search(pattern, lines[-1])


class Rig:
    def __init__(self, broker, seed=0):
        self.broker, self.prefix, self.traffic = broker, unique("rig"), judge.Traffic(seed)
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)
        self.impressions, self.outcomes = f"{self.prefix}-impressions", f"{self.prefix}-outcomes"
        self.kafka = {"bootstrap": broker.bootstrap, "prefix": self.prefix, "shards": 3}
        self.kafka |= {"session_timeout": f"{SESSION_SECONDS}s", "checkpoint_every": "1s"}
        self.defaults = {"model": "plain", "bleed": 1.0, "grace": "1s", "publish_every": "0.5s"}
        self.defaults["context"] = {"device": list(judge.DEVICES)}
        self.pools, self.events, self.overall = {}, {}, {}
        self.sources = [{"topic": self.impressions, "type": "impression"}, {"topic": self.outcomes, "type": "outcome"}]
        self.workers = []
        self._numbers, self._turns = itertools.count(), itertools.count()
        # A long linger makes each flush one batch, which is stored whole: a repeat never lags behind its window.
        self.producer = broker.producer(linger_ms=30_000, message_max_bytes=2_000_000)
        self._readers = {}

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        for number, worker in enumerate(self.workers):
            if error:
                error.add_note(f"--- worker {number}, exit {worker.process.poll()} ---\n{worker.log[-3000:]}")
            worker.kill()
        self.forget_records()
        self._folder.cleanup()

    def create_sources(self, partitions=3, **config):
        for topic in (self.impressions, self.outcomes):
            self.broker.create_topic(topic, partitions, **config)

    def topic(self, name):
        return f"{self.prefix}.{name}"

    def config(self, rules=True):
        """The settings as they are now, in a new file."""
        tables = {"kafka": self.kafka, "http": {"bind": "127.0.0.1:0"}}
        tables |= {"sources": self.sources, "defaults": self.defaults, "pools": self.pools} if rules else {}
        tables |= {"events": self.events} if rules and self.events else {}
        tables |= {"overall": self.overall} if rules and self.overall else {}
        path = self.folder / f"{next(self._numbers)}.toml"
        path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in tables.items()))
        return path

    def start(self, *arguments, before="", environment=None, rules=True):
        """`before` is Python that runs first in the worker's process, to give it a fault."""
        config = self.config(rules)
        environment = {**(environment or os.environ), "STREAM_APP_CACHE": str(self.folder / "cache")}
        worker = Worker(
            _command(before, "run", "--config", config, *arguments), config.with_suffix(".log"), environment
        )
        self.workers.append(worker)
        return worker

    def command(self, *arguments, environment=None, rules=True):
        command = _command("", *arguments, "--config", self.config(rules))
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment)

    def send(self, topic, records, partition=None, producer=None):
        producer = producer or self.producer
        partition = next(self._turns) % 3 if partition is None else partition
        failures = []
        for record in records:
            producer.produce(topic, record, partition=partition, on_delivery=lambda error, _: failures.append(error))
        assert producer.flush(PATIENCE) == 0
        assert not any(failures)

    def feed(self, visitors=200, **how):
        impressions, others = self.traffic.more(visitors)
        self.send(self.outcomes, others, **how)
        self.send(self.impressions, impressions, **how)

    @contextmanager
    def under_load(self):
        done, failures = threading.Event(), []

        def keep_feeding():
            try:
                while not done.wait(0.15):
                    self.feed(30)
            except BaseException as error:
                failures.append(error)

        feeder = threading.Thread(target=keep_feeding)
        feeder.start()
        try:
            yield
        finally:
            done.set()
            feeder.join()
        assert not failures

    def records(self, name):
        """Everything that one of the workers' topics has held, as (partition, key, value)."""
        return [(each.partition(), each.key(), each.value()) for each in self._messages(self.topic(name))]

    def _messages(self, topic):
        if topic not in self._readers:
            partitions = self.until(lambda: self.broker.partitions(topic), topic)
            options = {"group.id": unique("judge"), "enable.auto.commit": False, "enable.partition.eof": True}
            options |= {"fetch.wait.max.ms": 100, "reconnect.backoff.max.ms": 500, "auto.offset.reset": "earliest"}
            consumer = Consumer({"bootstrap.servers": self.broker.bootstrap, "log_level": 0, **options})
            consumer.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in partitions])
            self._readers[topic] = consumer, []
            unread = set(partitions)
        else:
            unread = set()
        consumer, found = self._readers[topic]
        while (messages := consumer.consume(1000, 0.05)) or unread:
            for message in messages:
                if not message.error():
                    found.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition())
        return found

    def records_now(self, name):
        """What the topic holds at present, read afresh."""
        self.forget_records(self.topic(name))
        return self.records(name)

    def messages_now(self, topic):
        self.forget_records(topic)
        return self._messages(topic)

    def forget_records(self, *topics):
        for topic in topics or list(self._readers):
            if reader := self._readers.pop(topic, None):
                reader[0].close()

    def removed(self, name):
        """How many records compaction or trimming has taken from before those that are left."""
        messages = self.messages_now(self.topic(name))
        return sum({each.partition(): each.offset() + 1 for each in messages}.values()) - len(messages)

    def latest(self, name):
        latest = {}
        for _, key, value in self.records(name):
            if value and (record := json.loads(value))["version"] >= latest.get(key.decode(), record)["version"]:
                latest[key.decode()] = record
        return latest

    def weights(self, pool):
        return self.latest("snapshots").get(f"{pool}/weights", {"observations": 0})

    def status(self, key):
        return self.latest("status").get(key, {})

    def learned_up_to(self):
        """The clock of the last round that every shard has ended."""
        status = self.latest("status")
        return min(status.get(f"survey/{shard}/0", {}).get("clock", 0) for shard in range(self.kafka["shards"]))

    def clock_passes(self, seconds=0):
        """Waits until every source has been read up to so long from now."""
        moment = (time.time() + seconds) * 1000
        self.until(lambda: self.status("clock").get("clock", 0) > moment, "the clock to move")

    def until(self, condition, what):
        def checked():
            has_workers = any(worker.is_running for worker in self.workers) or not self.workers
            result = condition()
            assert result or has_workers, f"no worker is left to wait for {what}"
            return result

        return until(checked, what)

    def learns(self, expected):
        """Waits for these observations, and a little longer for any that should not come, and checks every pool."""
        self.clock_passes(1)
        for pool, observations in expected.items():
            self.until(lambda: self.weights(pool)["observations"] >= len(observations), f"all of {pool}")  # noqa: B023
        self.clock_passes(1)
        snapshots = self.latest("snapshots")
        for pool, observations in expected.items():
            judge.check_pool(snapshots[f"{pool}/weights"], snapshots[f"{pool}/agent"], observations)

    def is_exact(self, environment=None):
        """The verdict on all the traffic: snapshots, published observations and the account."""
        events, junk = self.traffic.events, self.traffic.junk
        self.learns(expected := judge.observations_of(events))
        judge.check_published([value for *_, value in self.records_now("observations")], expected)
        assert_adds_up(self._exported_trials(environment), self.latest("snapshots").values())
        windows = sum(map(len, expected.values()))
        repeats = sum(event["type"] == "impression" for event in events) - windows

        def accounted():
            account = self.status("account")
            used = [each for each in account["entries"] if (each["kind"], each["fate"]) == ("impression", "used")]
            return account["read"], account["rejected"], account["repeat"], sum(each["count"] for each in used)

        totals = (len(events) + junk, junk, repeats, windows)
        self.until(lambda: all(found >= due for found, due in zip(accounted(), totals, strict=True)), "the account")
        assert accounted() == totals

    def _exported_trials(self, environment):
        """By the command where it has to sign in. Elsewhere by the same reader, which spares starting a process."""
        path = self.folder / "trials.parquet"

        async def export(writer):
            async with Cluster(KafkaSettings(bootstrap=self.broker.bootstrap, prefix=self.prefix)) as cluster:
                async for table in read_trials(cluster):
                    writer.write(table)

        if self.kafka["bootstrap"] == self.broker.bootstrap:
            # In a thread of its own, since a browser's event loop may be running in this one.
            with (
                path.open("wb") as file,
                TrialWriter(file, "parquet", False, None) as writer,
                ThreadPoolExecutor() as own,
            ):
                own.submit(asyncio.run, export(writer)).result()
        else:
            exported = self.command("export", "--trials", "-o", path, environment=environment)
            assert exported.returncode == 0, exported.stderr
        return path

    def configure_topic(self, topic, **config):
        entries = [
            ConfigEntry(key.replace("_", "."), str(value), incremental_operation=AlterConfigOpType.SET)
            for key, value in config.items()
        ]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        self.broker.admin.incremental_alter_configs([resource])[resource].result()

    def topic_config(self, topic):
        (described,) = self.broker.admin.describe_configs([ConfigResource("topic", topic)]).values()
        return {key: entry.value for key, entry in described.result().items()}

    def delete_group(self):
        """As the expiry of its offsets does."""
        group = self.topic("intake")
        until(lambda: not self.broker.admin.delete_consumer_groups([group])[group].exception(), "the group to empty")

    def delete_topic(self, topic):
        self.broker.admin.delete_topics([topic])[topic].result()
        until(lambda: not self.broker.partitions(topic), f"{topic} to go")

    def empty_topic(self, topic, partitions=3):
        """As retention does."""
        everything = [TopicPartition(topic, each, -1) for each in range(partitions)]
        for done in self.broker.admin.delete_records(everything).values():
            done.result()


def _command(before, *arguments):
    return [sys.executable, "-c", f"{before}\nfrom stream_app.cli.main import main\nmain()", *map(str, arguments)]
