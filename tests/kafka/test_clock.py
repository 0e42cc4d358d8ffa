"""Windows close when they should, and never as false zeros."""

import json
import time

import pytest

from tests.kafka import judge
from tests.kafka.broker import unique

WINDOW_SECONDS = 6
WRONG_CLOCK = """
import time
seconds, nanoseconds = time.time, time.time_ns
time.time = lambda: seconds() + {days} * 86_400
time.time_ns = lambda: nanoseconds() + {days} * 86_400 * 10**9
"""


def live_visitors(rig, count=20):
    """Impressions of this moment, and an outcome for each that is dated inside its window."""
    rig.defaults["window"] = f"{WINDOW_SECONDS}s"
    now, page = int(time.time() * 1000), {"pool": "landing", "lines": ["a"], "context": {"device": "mobile"}}
    visitors = [unique("visitor") for _ in range(count)]
    events = [{"type": "impression", "time": now, "visitor": visitor, **page} for visitor in visitors]
    for at, visitor in enumerate(visitors):
        who = {"user": f"user-of-{visitor}"} if at % 2 else {"visitor": visitor}
        events += [{"type": "outcome", "time": now + 500, "value": at + 1, **who}]
        events += [{"type": "link", "time": now, "visitor": visitor, **who}] * (at % 2)
    return events


def expected(events):
    return judge.observations_of(events, window=WINDOW_SECONDS * 1000)


@pytest.mark.parametrize("days", [0, 400, -400])
def test_a_window_closes_on_silent_topics_when_it_is_due_whatever_the_workers_clock_says(rig, days):
    rig.create_sources()
    live_visitors(rig)
    rig.start(before=WRONG_CLOCK.format(days=days)).ready()
    events = live_visitors(rig)
    impressions, others = judge.encoded(events)
    next_year = {**events[0], "visitor": "early", "time": events[0]["time"] + 365 * judge.DAY}
    rig.send(rig.outcomes, others, partition=0)
    rig.producer.produce(rig.impressions, json.dumps(next_year), partition=0)
    rig.send(rig.impressions, impressions, partition=0)
    rig.until(lambda: rig.weights("landing")["observations"], "the windows to close")
    assert time.time() * 1000 > events[0]["time"] + (WINDOW_SECONDS + 1) * 1000
    rig.learns(expected(events))
    assert rig.status("account")["rejected"] == 1
    assert abs(rig.status("clock")["clock"] / 1000 - time.time()) < 120


def test_a_missing_topic_holds_the_clock(rig):
    rig.broker.create_topic(rig.impressions, 3)
    impressions, others = rig.traffic.more(300)
    rig.send(rig.impressions, impressions)
    worker = rig.start()
    worker.logs(f"WARNING Waiting for source topics that do not exist: {rig.outcomes}")
    rig.until(lambda: rig.status("account").get("read") == len(impressions), "the impressions to be read")
    time.sleep(4)
    assert (rig.status("clock")["clock"], rig.latest("snapshots")) == (0, {})
    assert rig.outcomes in rig.status("clock")["holding"]
    with worker.frozen():
        rig.broker.create_topic(rig.outcomes, 3)
        rig.send(rig.outcomes, others, producer=rig.broker.producer())
    rig.is_exact()


def test_outcomes_that_cannot_be_read_yet_hold_the_windows_open(rig):
    """An open transaction is a backlog that lasts exactly as long as the test wants."""
    rig.create_sources()
    rig.start()
    rig.until(rig.learned_up_to, "the first round")
    impressions, others = rig.traffic.more(300)
    slow = rig.broker.producer(transactional_id=unique("slow"), transaction_timeout_ms=300_000)
    slow.init_transactions(60)
    slow.begin_transaction()
    rig.send(rig.outcomes, others, partition=1, producer=slow)
    rig.until(lambda: rig.status("clock").get("holding") == f"{rig.outcomes}[1]", "the partition to be named")
    # Only now, or a round for an earlier moment would publish these old impressions as settling.
    rig.send(rig.impressions, impressions)
    rig.until(lambda: rig.status("account").get("read") == len(impressions), "the impressions to be read")
    time.sleep(3)
    assert rig.status("clock")["holding"] == f"{rig.outcomes}[1]"
    assert [rig.outcomes, 1, len(others)] in rig.status("clock")["lag"]
    assert rig.latest("snapshots") == {}
    slow.commit_transaction(60)
    rig.is_exact()


def test_outcomes_behind_a_backlog_still_count(rig):
    rig.create_sources()
    impressions, others = rig.traffic.more(300)
    noise = [b'{"type":"outcome","time":1735689600,"visitor":"nobody-%d"}' % at for at in range(150_000)]
    rig.send(rig.outcomes, noise + others, partition=0)
    rig.send(rig.impressions, impressions)
    slow_reader = "from stream_app.runners.kafka.intake import reader\nreader._FLUSH_EVENTS = 1\n"
    slow_reader += "import time\nfrom stream_app.stages.intake.stage import Intake\nflush = Intake.flush\n"
    slow_reader += "Intake.flush = lambda self: time.sleep(0.7 * bool(self.unflushed)) or flush(self)"
    rig.start(before=slow_reader)
    rig.learns(judge.observations_of(rig.traffic.events))


def test_downtime_longer_than_a_window(rig):
    rig.create_sources()
    live_visitors(rig)
    rig.defaults["grace"] = "10s"
    worker = rig.start().ready()
    events = live_visitors(rig)
    impressions, others = judge.encoded(events)
    rig.send(rig.impressions, impressions)
    time.sleep(2)
    worker.kill()
    rig.send(rig.outcomes, others)
    time.sleep(WINDOW_SECONDS + 10)
    rig.start()
    rig.learns(expected(events))
