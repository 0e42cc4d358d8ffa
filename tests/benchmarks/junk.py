"""How soon `serve` publishes a declared pool, and in how much memory, before and during a flood of made-up names."""

import argparse
import time
from itertools import count
from statistics import mean
from tempfile import TemporaryDirectory

from stream_app.times import DAY, now_ms
from tests.runners.local.process import Server

SETTINGS = """
[pools.landing]
slots.headline = { lines = ["a", "b"] }
"""
_visitors = count()


def impression(pool, line, age=0):
    return {"type": "impression", "time": now_ms() - age, "pool": pool, "visitor": next(_visitors), "lines": [line]}


def measure(server, seconds, junk=()):
    """Each half second brings a window that has just ended, and a share of the junk. Returns their delays and the most
    memory used."""
    steps, sent, delays, memory = 2 * seconds, [], [], 0
    before = server.get("/pools/landing")["settling"]
    step = -1
    while len(delays) < steps:
        step += 1
        if step < steps:
            server.post([impression("landing", "ab"[step % 2], 14 * DAY)])
            sent.append(time.monotonic())
            # The second half of the time is spent under the whole of it.
            if some := junk[step :: steps // 2] if step < steps // 2 else ():
                server.post([impression(*each) for each in some])
        published = server.get("/pools/landing")["settling"] - before
        delays += [time.monotonic() - each for each in sent[len(delays) : published]]
        memory = max(memory, sum(each.memory_info().rss for each in server.processes()))
        time.sleep(0.5)
    return delays, memory / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", type=int, default=50_000)
    parser.add_argument("--lines", type=int, default=100_000)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    junk = [(f"https://shop.example/?ref={n}", "a") for n in range(options.pools)]
    junk += [("found", f"line-{n:08}") for n in range(options.lines)]
    with TemporaryDirectory() as home, Server(home, SETTINGS) as server:
        server.post([impression("found", "real") for _ in range(100)])
        for label, seconds, flood in (("usual", options.seconds // 2, ()), ("flooded", options.seconds, junk)):
            used = server.processor_seconds()
            delays, memory = measure(server, seconds, flood)
            print(
                f"{label:8} published after {mean(delays):.1f} s on average and {max(delays):.1f} s at most, "
                f"in {memory:.0f} MB and {server.processor_seconds() - used:.1f} processor seconds"
            )
        print(f"{len(server.get('/pools')['pools'])} pools are published")


if __name__ == "__main__":
    main()
