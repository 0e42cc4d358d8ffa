"""How long `serve` takes to answer `/draw` while it is busy: python -m tests.benchmarks.draws [CASE...]

Another process draws on a fixed schedule, answered or not, and times each answer from the moment that its request was
due. So a stall counts for every request that it delays. The draws take turns between a pool of 30 lines and one of
1,000, which has 1 million windows open. 200 more pools are declared. Each case reports the work that it got done.
"""

import argparse
import gzip
import json
import random
import re
import socket
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import count, cycle
from multiprocessing import get_context
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import numpy as np
import orjson

from stream_app import limits
from tests.benchmarks.http import request
from tests.benchmarks.load import DAY, iso
from tests.events.shapes import segment
from tests.runners.local.process import Server
from tests.waiting import eventually
from tests.web.serving import call

DRAWS_PER_SECOND = 500
LINES = {"narrow": 30, "wide": 1_000} | {f"other-{number}": 10 for number in range(200)}
SETTINGS = """
[kafka]
checkpoint_every = "2s"
[events]
outcomes = ["saved"]
[defaults]
publish_every = "1s"
context = { device = ["mobile", "desktop"] }
"""


def settings_for(pools):
    return SETTINGS + "".join(
        f"[pools.{pool}]\nslots.all = {{ lines = {[f'line-{line}' for line in range(LINES[pool])]}, pick = 3 }}\n"
        + "".join(f'lines.line-{line}.text = "Headline {line}, on why to sign up"\n' for line in range(LINES[pool]))
        for pool in pools
    )


def probe(url, seconds):
    """The milliseconds that each draw took."""
    address, total = urlsplit(url), int(seconds * DRAWS_PER_SECOND)
    pools = cycle(("narrow", "wide"))
    draws = [request(f"/pools/{next(pools)}/draw?visitor=v{each}&device=mobile") for each in range(total)]

    def answered_at(answers):
        for _ in range(total):
            head = b"".join(iter(answers.readline, b"\r\n"))
            assert head.startswith(b"HTTP/1.1 200"), head
            answers.read(int(re.search(rb"Content-Length: (\d+)", head)[1]))
            yield time.perf_counter()

    with socket.create_connection((address.hostname, address.port), 60) as connection, ThreadPoolExecutor(1) as reader:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        answered = reader.submit(list, answered_at(connection.makefile("rb")))
        due = time.perf_counter() + 0.01 + np.arange(total) / DRAWS_PER_SECOND
        for moment, draw in zip(due.tolist(), draws, strict=True):
            time.sleep(max(0, moment - time.perf_counter()))
            connection.sendall(draw)
        return 1_000 * (np.array(answered.result()) - due)


class Traffic:
    def __init__(self, server):
        self._server, self._rng, self._numbers, self.sent = server, random.Random(0), count(), 0

    def events(self, pool, visitors, days_ago=1):
        now, rng = int(time.time() * 1_000) - days_ago * DAY, self._rng
        page = {"type": "impression", "time": iso(now), "pool": pool, "context": {"device": "mobile"}}
        for _ in range(visitors):
            visitor = f"#-{next(self._numbers)}"
            yield page | {"visitor": visitor, "lines": [f"line-{line}" for line in rng.sample(range(LINES[pool]), 3)]}
            if rng.random() < 0.1:
                yield {"type": "outcome", "time": iso(now + 1_000), "visitor": visitor, "name": "saved"}

    def post(self, body, format="native", zipped=False):
        """Its visitors are new each time."""
        body = body.replace(b"#-", b"%02x" % (next(self._numbers) % 256))
        assert len(body) <= limits.BODY_BYTES
        answer = self._server.get(f"/events?format={format}", body=gzip.compress(body, 1) if zipped else body)
        assert not answer["rejected"], answer
        self.sent += answer["accepted"]

    def settle(self):
        eventually(lambda: self._server.get("/account")["read"] == self.sent)


def as_lines(events):
    return b"\n".join(map(orjson.dumps, events))


def quiet(server, traffic):
    yield
    while True:
        time.sleep(0.1)
        yield "nothing else"


def posts(server, traffic):
    """Bodies of nearly the largest size, one after another: JSON lines, an array and a zipped Segment batch."""
    events = list(traffic.events("narrow", 55_000))
    bodies = [(as_lines(events),), (orjson.dumps(events),)]
    bodies.append((orjson.dumps({"batch": list(map(segment, events[:22_000]))}), "segment", True))
    before = traffic.sent
    yield
    for number, body in enumerate(cycle(bodies), 1):
        traffic.post(*body)
        yield f"{number} posts of 9 to 10 MB, with {traffic.sent - before:,} events"


def summaries(server, traffic):
    """Rounds over the whole state, each with a snapshot of the wide pool, and checkpoints.

    At this size a round comes every two minutes, so each is brought on by a small change to another pool.
    """
    body = as_lines(traffic.events("wide", 2_000))
    yield
    for number in count(1):
        before = server.get("/pools/wide/draw?visitor=v")["version"]
        traffic.post(body)
        change(server, {"pools": {"other-0": {"publish_every": f"{1 + number}s"}}})
        eventually(lambda before=before: server.get("/pools/wide/draw?visitor=v")["version"] > before)
        yield f"{number} rounds and snapshots"


def changes(server, traffic):
    """One after another, to a line of each pool that is drawn from."""
    yield
    for number in count(1):
        edit = {"lines": {f"line-{number % 20}": {"retired": number // 20 % 2 == 0}}}
        change(server, {"pools": {"wide": edit, "narrow": edit}})
        yield f"{number} changes"


def readers(server, traffic):
    """The dashboard, the metrics and a policy, each once a second."""
    yield
    for number, path in enumerate(cycle(("/", "/metrics", "/pools/wide/policy")), 1):
        assert call(server.url + path).status == 200
        time.sleep(1 / 3)
        yield f"{number} reads"


def change(server, patch):
    server.get("/settings", body=json.dumps(patch).encode(), method="PATCH", headers={"If-Match": "*"})


CASES = {case.__name__: case for case in (quiet, summaries, changes, readers, posts)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, default=12, help="for each case")
    parser.add_argument("--windows", type=int, default=1_000_000)
    options = parser.parse_args()
    with (
        TemporaryDirectory() as home,
        Server(home, settings_for(LINES)) as server,
        ProcessPoolExecutor(1, get_context("spawn")) as prober,
    ):
        traffic = Traffic(server)
        body = as_lines(traffic.events("wide", 50_000))
        for _ in range(options.windows // 50_000):
            traffic.post(body)
        prober.submit(probe, server.url, 0.2).result()
        print(f"{'ms':10}{'median':>8}{'99%':>8}{'99.9%':>8}{'most':>8}{'CPU':>6}   meanwhile")
        for name in options.cases:
            traffic.settle()
            next(work := CASES[name](server, traffic))
            began, used = time.perf_counter(), server.processor_seconds()
            probing = prober.submit(probe, server.url, options.seconds)
            done = next(each for each in work if probing.done())
            load = (server.processor_seconds() - used) / (time.perf_counter() - began)
            work.close()
            figures = "".join(f"{each:8.1f}" for each in np.percentile(probing.result(), [50, 99, 99.9, 100]))
            print(f"{name:10}{figures}{load:6.0%}   {done}", flush=True)
        print(f"{sum(each.memory_full_info().pss for each in server.processes()) >> 20} MiB at the end")


if __name__ == "__main__":
    main()
