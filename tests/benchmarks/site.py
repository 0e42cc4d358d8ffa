"""What users really run, through each runner: python -m tests.benchmarks.site [replay batches webhook run formats]

The load is a site's whole analytics stream. Events are of about 1 kB, and 95% of them are not ours. Half of the
visitors sign in, after which every event links their two ids, and a third come back. The events are history, and the
settings the defaults. Each figure is CPU time, less that of starting, until the snapshots count every window.
"""

import argparse
import json
import random
import resource
import time
import tomllib
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import UUID

import orjson
import uvloop

from stream_app.runners.replay import Replay
from stream_app.settings.rules import Rules
from stream_app.stages.intake.stage import SLICE_EVENTS
from stream_app.tuning import tune_process
from tests.benchmarks.http import flood, request
from tests.benchmarks.kafka import Bench
from tests.benchmarks.load import DAY, SPAN, START, iso
from tests.commands import run_process
from tests.events.shapes import BROWSER, SHAPES, as_record
from tests.kafka.broker import Broker
from tests.runners.local.process import Server
from tests.waiting import eventually

SETTINGS = """
[events]
outcomes = ["report_*"]
value = "rows"
[defaults]
context = { device = ["mobile", "desktop"] }
"""
OTHERS_PER_VISIT = 24
PAGE = {
    "path": "/reports/weekly",
    "referrer": "https://www.example.com/pricing?plan=team",
    "search": "?utm_source=newsletter&utm_medium=email&utm_campaign=spring",
    "title": "Weekly report | Example",
    "url": "https://app.example.com/reports/weekly?utm_source=newsletter&utm_medium=email&utm_campaign=spring",
}
UNREAD = {
    "page": PAGE,
    "campaign": {"source": "newsletter", "medium": "email", "name": "spring"},
    "ip": "203.0.113.7",
    "locale": "en-GB",
    "timezone": "Europe/London",
    "screen": {"width": 1440, "height": 900},
}
"""What a browser's SDK adds to each event, and we have no use for."""


def site_events(visitors, seed=0):
    """Native events in time order. Each visitor makes one window."""
    rng, timed = random.Random(seed), []

    def new_id():
        return str(UUID(int=rng.getrandbits(128)))

    def add(ms, who, **fields):
        timed.append((ms, {"id": new_id(), "time": iso(ms), **who, **fields}))

    for number in range(visitors):
        first, signs_in = START + number * SPAN // visitors, rng.random() < 1 / 2
        who = {"visitor": new_id(), "user_agent": BROWSER.replace("131.0", f"{rng.randrange(100, 132)}.0")}
        page = {"pool": f"pool-{rng.randrange(20)}", "lines": [f"line-{at}" for at in rng.sample(range(30), 3)]}
        returns = [first + rng.randrange(DAY, 30 * DAY) for _ in range(rng.randint(1, 3) * (rng.random() < 1 / 3))]
        for ms in (first, *returns):
            add(ms, who, type="impression", context={"device": rng.choice(("mobile", "desktop"))}, **page)
            if signs_in and "user" not in who:
                add(ms + 5_000, who := who | {"user": f"user-{number}"}, type="link")
            for step in range(OTHERS_PER_VISIT + 8 * signs_in):
                add(ms + 10_000 * (step + 1), who, type="other", name=f"clicked_{rng.randrange(60)}")
            if rng.random() < (0.3 if signs_in else 0.05):
                add(ms + 60_000, who, type="outcome", name="report_saved", value=rng.randint(1, 5))
    return [event for _, event in sorted(timed, key=itemgetter(0))]


def as_sent(event, shape="segment"):
    written = SHAPES[shape][1](event)
    if isinstance(written, str):
        return as_record(written.replace("\t\t", f"\t{json.dumps(UNREAD)}\t", 1))
    if "messageId" in written:
        sent = dict.fromkeys(("originalTimestamp", "sentAt"), event["time"]) | {"integrations": {}, "version": 2}
        return orjson.dumps(written | sent | {"context": written["context"] | UNREAD})
    return orjson.dumps(written | {"unread": UNREAD})


def ended(snapshots):
    return sum(each["observations"] + each["settling"] for each in snapshots if each["kind"] == "weights")


def replay(records, visitors):
    def seconds(path):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = run_process("replay", path, "--config", config, "--format", "segment", "--json", "--as-of", "2026-12-01")
        assert done.returncode == 0, done.stderr
        learned = ended(map(json.loads, done.stdout.splitlines()))
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, learned

    with TemporaryDirectory() as home:
        (config := Path(home, "settings.toml")).write_text(SETTINGS)
        (whole := Path(home, "whole.jsonl")).write_bytes(b"\n".join(records))
        (one := Path(home, "one.jsonl")).write_bytes(records[0])
        (used, learned), (starting, _) = seconds(whole), seconds(one)
        assert learned == visitors
        return used - starting


def posted(records, visitors, size, connections, per_second=None):
    bodies = (records[at : at + size] for at in range(0, len(records), size))
    bodies = (b'{"batch":[%s]}' % b",".join(each) if size > 1 else each[0] for each in bodies)
    posts = [request("/events?format=segment", body) for body in bodies]
    with TemporaryDirectory() as home, Server(home, SETTINGS) as server:
        before = server.processor_seconds()
        assert set(statuses := uvloop.run(flood(server.url, posts, connections, per_second))) == {200}, statuses
        while server.get("/account")["read"] < len(records) or ended(server.snapshots()) < visitors:
            time.sleep(1)
        assert ended(server.snapshots()) == visitors
        return server.processor_seconds() - before


def batches(records, visitors):
    """To `serve`, 100 events a post."""
    return posted(records, visitors, 100, 4)


def webhook(records, visitors):
    """To `serve`, one event a post and 1,000 posts a second."""
    return posted(records, visitors, 1, 64, per_second=1_000)


def run(records, visitors):
    with Broker() as broker, Bench(broker) as bench:
        bench.events, bench.defaults = itemgetter("events", "defaults")(tomllib.loads(SETTINGS))
        bench.sources = [{"topic": bench.impressions, "format": "segment"}]
        bench.start().ready()
        starting = sum(bench.cpu())
        bench.retire()
        for record in records:
            while len(bench.producer) > 50_000:
                bench.producer.poll(0.05)
            bench.producer.produce(bench.impressions, record)
        bench.producer.flush()
        bench.start()
        eventually(lambda: ended(bench.latest("snapshots").values()) == visitors)
        return sum(bench.cpu()) - starting


def formats(events):
    """From records in memory to closed windows, as the least of three rounds."""
    rules = Rules(tomllib.loads(SETTINGS))
    tune_process()

    def seconds(records, format):
        began, replay = time.process_time(), Replay(rules)
        for start in range(0, len(records), SLICE_EVENTS):
            assert not replay.add(replay.intake.decoding(records[start : start + SLICE_EVENTS], format))
        replay.finish()
        return time.process_time() - began

    for shape, (format, _) in SHAPES.items():
        records = [as_sent(event, shape) for event in events]
        report(shape, records, min(seconds(records, format) for _ in range(3)))


def report(name, records, seconds):
    size, each = sum(map(len, records)) / len(records), 1e6 * seconds / len(records)
    print(f"{name:20}{len(records):>10,} events of {size:5,.0f} bytes {each:7.2f} µs an event", flush=True)


def main():
    runners = {runner.__name__: runner for runner in (replay, batches, webhook, run)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*runners, "formats"])
    parser.add_argument("--visitors", type=int, default=10_000, help="a twentieth of them for `webhook` and `formats`")
    options = parser.parse_args()
    for part in options.parts:
        events = site_events(visitors := options.visitors // (20 if part in ("webhook", "formats") else 1))
        if part == "formats":
            formats(events)
        else:
            report(part, records := list(map(as_sent, events)), runners[part](records, visitors))


if __name__ == "__main__":
    main()
