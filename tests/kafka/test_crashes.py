"""Workers and brokers that die, freeze, come and go."""

import json
import random
import time

import pytest

from tests.kafka.broker import Broker, docker_runs
from tests.kafka.rig import SESSION_SECONDS, Rig, until

SOAK = [pytest.mark.soak, pytest.mark.timeout(3_600)]
# Dies just after the broker has stored something, at random: the moments when a kill does the most harm.
DIES_AFTER_A_WRITE = """
import os, random
from stream_app.kafka.writing import Writer
send, dice = Writer._send_batch, random.Random({seed})
async def send_and_die(self, partition, waiting):
    size = sum(len(each[1] or b"") for each in waiting if isinstance(each, tuple))
    await send(self, partition, waiting)
    if partition.topic.endswith({topic!r}) and size > 400 and dice.random() < 0.2:
        os.kill(os.getpid(), 9)
Writer._send_batch = send_and_die
"""
FRAGILE_TOPICS = (".join", ".identity", ".learn", ".join-state", ".learn-state", ".observations", ".account")


def kill_after_writes(rig, topics, before=""):
    with rig.under_load():
        for seed, topic in enumerate(topics):
            worker = rig.start(before=before + DIES_AFTER_A_WRITE.format(seed=seed, topic=topic))
            assert worker.process.wait(150) == -9
    rig.start(before=before)


@pytest.mark.parametrize("rounds", [1, pytest.param(6, marks=SOAK)])
def test_deaths_between_a_write_and_what_should_follow_it(rig, rounds):
    rig.create_sources()
    kill_after_writes(rig, FRAGILE_TOPICS * rounds)
    rig.is_exact()


@pytest.mark.parametrize("kills", [8, pytest.param(80, marks=SOAK)])
def test_kills_at_random_moments(rig, kills):
    rig.create_sources()
    rng, workers = random.Random(kills), [rig.start(), rig.start()]
    with rig.under_load():
        for _ in range(kills):
            victim = rng.randrange(2)
            if rng.random() < 0.7:
                workers[victim].logs("Running")
            time.sleep(rng.uniform(0, 2.5))
            assert workers[victim].is_running
            workers[victim].kill()
            workers[victim] = rig.start()
    rig.is_exact()


@pytest.mark.parametrize("rounds", [1, pytest.param(10, marks=SOAK)])
def test_scaling_out_and_in(rig, rounds):
    rig.create_sources()
    first = rig.start().ready()
    with rig.under_load():
        for _ in range(rounds):
            others = [rig.start(), rig.start()]
            for worker in others:
                worker.logs("join 1")
            rig.clock_passes(2)
            first.stop()
            others[0].stop()
            first = others[1]
            rig.clock_passes()
    rig.is_exact()


@pytest.mark.parametrize("rounds", [1, pytest.param(8, marks=SOAK)])
def test_a_worker_frozen_past_its_timeout_and_resumed(rig, rounds):
    rig.create_sources()
    workers = [rig.start().ready(), rig.start().ready()]
    with rig.under_load():
        for turn in range(2 * rounds):
            rig.clock_passes()
            with workers[turn % 2].frozen():
                # The other takes over, and saves checkpoints that replace the frozen one's.
                rig.clock_passes(SESSION_SECONDS + 4)
            time.sleep(3)
            # A write that was in flight may have timed out meanwhile.
            workers = [worker if worker.is_running else rig.start() for worker in workers]
    assert not any("new `kafka.prefix`" in worker.log for worker in rig.workers)
    rig.is_exact()
    for worker in workers:
        worker.kill()
    rig.feed()
    rig.start()
    rig.is_exact()


def test_a_rebalance_in_the_middle_of_a_recovery(rig):
    rig.create_sources()
    rig.feed()
    first = rig.start()
    rig.is_exact()
    first.stop()
    rig.empty_topic(rig.topic("learn"))
    slow_recovery = """
import asyncio, logging
from stream_app.runners.kafka.stage_runner import SavedState, StageRunner
assign, read, assignments = StageRunner.assign, SavedState.read, []
StageRunner.assign = lambda runner, numbers: (assignments.append(numbers), assign(runner, numbers))
async def read_across_a_rebalance(saved, on_progress):
    SavedState.read, before = read, len(assignments)
    logging.warning("Recovering")
    while len(assignments) == before:
        on_progress()
        await asyncio.sleep(0.1)
    return await read(saved, on_progress)
SavedState.read = read_across_a_rebalance
"""
    interrupted = rig.start(before=slow_recovery)
    interrupted.logs("Recovering")
    rig.start()
    interrupted.ready()
    rig.feed()
    rig.is_exact()
    assert interrupted.is_running


def test_takeover_and_stop_keep_their_deadlines_under_default_timeouts(rig):
    rig.create_sources()
    del rig.kafka["session_timeout"], rig.kafka["checkpoint_every"]
    first, second = rig.start().ready(), rig.start().ready()
    rig.feed()
    rig.is_exact()
    first.kill()
    killed = time.monotonic()
    until(lambda: "account 1, join 3" in second.log.splitlines()[-1], "the takeover", seconds=30)
    assert time.monotonic() - killed < 30
    rig.feed()
    rig.is_exact()
    second.process.terminate()
    assert second.process.wait(10) == 0
    # With nothing left in the logs, only what was saved on the way out can give the right answer.
    for topic in (rig.topic("learn"), rig.impressions, rig.outcomes):
        rig.empty_topic(topic)
    rig.feed()
    rig.start()
    rig.is_exact()


def test_a_kill_in_a_backlog_ends_as_replay_does(rig):
    rig.create_sources()
    for _ in range(40):
        rig.feed(1_000)
    worker = rig.start(before="from stream_app.runners.kafka.intake import reader\nreader._FLUSH_EVENTS = 1")
    until(lambda: rig.records("account")[1:], "the first events")
    worker.kill()
    rig.start()
    rig.is_exact()
    file = rig.folder / "events.jsonl"
    file.write_text("".join(f"{json.dumps(event)}\n" for event in rig.traffic.events))
    replayed = rig.command("replay", file, "--json", "--as-of", "2026-01-01")
    records = [json.loads(line) for line in replayed.stdout.splitlines()]
    assert len(records) == 10, replayed.stderr
    snapshots = rig.latest("snapshots")
    for record in records:
        live = snapshots[f"{record['pool']}/{record['kind']}"]
        if record["kind"] == "agent":
            assert {**live, "version": 0, "time": 0} == {**record, "version": 0, "time": 0}
        else:
            weights = [{line["id"]: line["weight"] for line in each["lines"]} for each in (live, record)]
            assert weights[0] == pytest.approx(weights[1], abs=1e-9)


def test_the_broker_killed_and_restarted(rig):
    with Broker() as broker, Rig(broker) as rig:
        rig.create_sources()
        rig.feed()
        broker.kill()
        rig.kafka["session_timeout"] = "20s"  # Which makes it wait 80 s for the broker.
        worker = rig.start()
        worker.logs("Waiting up to 80 s: cannot reach Kafka")
        assert (worker.request("/health/live")[0], worker.request("/health/ready")[0]) == (200, 503)
        broker.start()
        worker.ready()
        with rig.under_load():
            rig.clock_passes(2)
            broker.kill()
            until(lambda: worker.request("/health/ready")[0] == 503, "it to say that it is not ready")
            worker.logs("WARNING Kafka at .* does not answer")
            broker.start()
            rig.clock_passes(2)
        rig.is_exact()
        assert worker.request("/health/ready")[0] == 200
        assert len(worker.log.splitlines()) < 15


def test_a_broker_that_stays_away_ends_the_workers(rig):
    with Broker() as broker, Rig(broker) as rig:
        rig.create_sources()
        running = rig.start().ready()
        with rig.under_load():
            rig.clock_passes(2)
            broker.kill()
            starting = rig.start()
            running.fails("Kafka (at .* has not answered|did not acknowledge a write)")
            starting.fails("cannot reach Kafka at .*; check")
            broker.start()
        rig.start()
        rig.is_exact()


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_one_worker_outlives_the_loss_of_each_of_two_brokers_in_three(rig):
    if docker_runs():
        pytest.skip("the nodes reach each other on loopback, which containers do not share")
    with Broker(replicas=3) as first, Broker(first, 3) as second, Broker(first, 3) as third, Rig(first) as rig:
        rig.create_sources()
        del rig.kafka["session_timeout"]
        worker = rig.start().ready()
        partition = first.admin.list_topics(timeout=60).topics[rig.topic("join-state")].partitions[0]
        assert (len(partition.replicas), rig.topic_config(rig.topic("join"))["min.insync.replicas"]) == (3, "2")
        with rig.under_load():
            for node in (second, third):
                rig.clock_passes(2)
                node.kill()
                rig.clock_passes(15)
                node.start()
                rig.clock_passes(10)
        rig.is_exact()
        worker.kill()
        rig.feed()
        rig.start()
        rig.is_exact()


def test_a_refused_send_ends_the_worker_and_loses_nothing(rig):
    rig.create_sources()
    for topic in map(rig.topic, ("join", "learn", "join-state")):
        worker = rig.start().ready()
        rig.configure_topic(topic, max_message_bytes=600)
        with rig.under_load():
            worker.fails(rf"Kafka refused a write to {topic}\[\d\]: MESSAGE_SIZE_TOO_LARGE")
        rig.start().fails(f"the topic {topic} has max.message.bytes=600.*; set max.message.bytes=1048588")
        rig.configure_topic(topic, max_message_bytes=1_048_588)
    rig.start()
    rig.is_exact()


def test_a_stuck_worker_fails_its_liveness_probe_and_then_exits(rig):
    rig.create_sources()
    hang = """
import asyncio
from stream_app.runners.kafka.stage_runner import StageRunner
apply = StageRunner.apply
StageRunner.apply = lambda self, *record: asyncio.Event().wait() if self.stage == "join" else apply(self, *record)
# Faust's thread never hears of the stop either.
from stream_app.runners.kafka.faust_app import FaustApp
FaustApp.stop = lambda self: asyncio.Event().wait()
"""
    worker = rig.start(before=hang).ready()
    assert worker.request("/health/live")[0] == 200
    assert "no progress in join" in until(lambda: (each := worker.request("/health/live"))[0] == 503 and each[1], "503")
    worker.fails("no progress in join for 30 s")


@pytest.mark.soak
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "sabotage",
    [
        pytest.param(
            "from stream_app.stages.shard import Shard\nunseen = Shard._unseen\n"
            "Shard._unseen = lambda self, envelope: self._positions.clear() or unseen(self, envelope)\n",
            id="no marks between stages",
        ),
        pytest.param(
            "from stream_app.stages.shard import Shard\nunseen = Shard._unseen\n"
            "Shard._unseen = lambda self, envelope: self._next_offsets.clear() or unseen(self, envelope)\n",
            id="no marks on events",
        ),
    ],
)
def test_the_judge_fails_a_worker_without_a_protection(rig, sabotage):
    rig.create_sources()
    kill_after_writes(rig, FRAGILE_TOPICS, before=sabotage)
    # An answer that comes twice can also derail a round, and then the windows never close.
    with pytest.raises(AssertionError, match=r"^assert|in vain for all of"):
        rig.is_exact()
