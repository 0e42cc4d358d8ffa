"""`serve` on one core, with the load on another: durable posts a second, and the cost of idling.

The events are history, so their windows close and are learned from during the run. A rate counts the time until the
account has every event. Linux only, as it pins processes to cores.
"""

import argparse
import os
import time
from tempfile import TemporaryDirectory

import orjson
import uvloop

from tests.benchmarks.http import flood, request
from tests.benchmarks.load import Load
from tests.runners.local.process import Server
from tests.waiting import eventually

SETTINGS = """
[defaults]
grace = "{grace}"
context = {{ device = ["mobile", "desktop"] }}
[pools.pool-0]
slots.all = {{ lines = {lines}, pick = 3 }}
"""


def start(home, core, grace):
    settings = SETTINGS.format(grace=grace, lines=[f"line-{number}" for number in range(Load.lines)])
    return Server(home, settings, before=["taskset", "--cpu-list", str(core)])


def measure(server, records, size, connections):
    posts = [request("/events", b"\n".join(records[at : at + size])) for at in range(0, len(records), size)]
    began, used = time.perf_counter(), server.processor_seconds()
    assert set(statuses := uvloop.run(flood(server.url, posts, connections))) == {200}, statuses
    eventually(lambda: server.get("/account")["read"] == len(records))
    seconds, used = time.perf_counter() - began, server.processor_seconds() - used
    print(
        f"{size:>5,} a request on {connections:>2} connections: {len(records) / seconds:>9,.0f} events/s"
        f" ({len(records) / used:,.0f} a processor second, {server.get('/account')['used']:,} used so far)"
    )


def idle(server, label, seconds):
    time.sleep(3)
    used = server.processor_seconds()
    time.sleep(seconds)
    print(f"idle, {label}: {(server.processor_seconds() - used) / seconds:.2%} of a core")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["single", "batched", "idle"], help="single, batched or idle")
    parser.add_argument("--visitors", type=int, default=1_000_000)
    parser.add_argument("--connections", type=int, default=32, help="for single events")
    parser.add_argument("--batch", type=int, default=1_000, help="events in a batched request")
    parser.add_argument("--pools", type=int, default=20)
    parser.add_argument("--grace", default="2s", help="with 1h, every window stays open")
    parser.add_argument("--idle-seconds", type=int, default=30)
    parser.add_argument("--folder", help="on the disk to measure")
    options = parser.parse_args()
    *others, core = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, others or [core])
    for part in options.parts:
        visitors = options.visitors if part == "batched" else options.visitors // 20
        records = [orjson.dumps(event) for _, event in Load(visitors, pools=options.pools).events()]
        for grace in ("1h", "1s") if part == "idle" else (options.grace,):
            with TemporaryDirectory(dir=options.folder) as home, start(home, core, grace) as server:
                if part == "idle":
                    server.post(b"\n".join(records[:30_000]))
                    time.sleep(10)
                    idle(server, f"grace {grace}", options.idle_seconds)
                else:
                    measure(server, records, *((1, options.connections) if part == "single" else (options.batch, 4)))


if __name__ == "__main__":
    main()
