"""Each feature of a running `serve`, as users call it: python -m tests.benchmarks.features [small large]

Small is a pool of 30 lines with 5,000 windows open. Large adds a pool of 1,000 lines with 1 million open, and 200 pools
of 10 lines. Every pool has 30 days of results. The figures are the milliseconds of the first call, and the median of
three more, each with the CPU time that `serve` spent on it and on what followed from it.
"""

import argparse
import time
from itertools import count
from statistics import median
from tempfile import TemporaryDirectory

from tests.benchmarks.draws import LINES, Traffic, as_lines, change, settings_for
from tests.commands import run_process
from tests.runners.local.process import Server
from tests.web.serving import call

SIZES = {"small": (["narrow"], 5_000), "large": (["wide", *(pool for pool in LINES if pool != "wide")], 1_000_000)}
FLAGS = "/ofrep/v1/evaluate/flags"


def features(server, traffic, pool):
    numbers, who = count(), {"context": {"targetingKey": "v1", "device": "mobile"}}

    def route(path, body=None):
        def ask():
            assert (answer := call(server.url + path, body)).status == 200, answer.body

        return ask

    def command(*arguments):
        done = run_process(*arguments, "--url", server.url, cwd=server.home)
        assert done.returncode == 0, done.stderr

    def amid_traffic(work):
        return lambda: (traffic.post(as_lines(traffic.events(pool, 10))), work())

    def retire():
        change(server, {"pools": {pool: {"lines": {f"line-{next(numbers)}": {"retired": True}}}}})

    def apply():
        edit = f"[pools.{pool}]\nlines.line-{next(numbers)}.retired = true\n"
        server.config.write_text(server.config.read_text().replace(f"[pools.{pool}]\n", edit))
        command("apply", server.config, "--yes")

    return {
        "/draw": route(f"/pools/{pool}/draw?visitor=v1"),
        "/policy": route(f"/pools/{pool}/policy"),
        "OpenFeature, one": route(f"{FLAGS}/{pool}", who),
        "OpenFeature, all": route(FLAGS, who),
        "dashboard": route("/"),
        "dashboard, a pool": route(f"/?pool={pool}"),
        "/metrics": route("/metrics"),
        "editor": route(f"/edit/pool?name={pool}"),
        "editor, history": route("/edit/history"),
        "/export": route("/export"),
        "export": lambda: command("export"),
        "PATCH": amid_traffic(retire),
        "apply": amid_traffic(apply),
        "forget": lambda: command("forget", "--visitor", f"v{next(numbers)}", "--yes"),
    }


def timed(server, work):
    used, began = server.processor_seconds(), time.perf_counter()
    work()
    seconds, settled = time.perf_counter() - began, None
    while settled is None or server.processor_seconds() > settled + 0.02:
        settled = server.processor_seconds()
        time.sleep(0.2)
    return 1_000 * seconds, 1_000 * (settled - used)


def measure(server, pools, windows):
    traffic = Traffic(server)
    for days_ago in range(20, 50):
        traffic.post(as_lines(event for pool in pools for event in traffic.events(pool, LINES[pool], days_ago)))
    body = as_lines(traffic.events(pools[0], min(windows, 50_000)))
    for _ in range(max(windows // 50_000, 1)):
        traffic.post(body)
    # A change brings on a round.
    timed(server, lambda: (change(server, {"pools": {pools[0]: {"publish_every": "2s"}}}), time.sleep(3)))
    for name, work in features(server, traffic, pools[0]).items():
        first, *later = (timed(server, work) for _ in range(4))
        figures = *first, *map(median, zip(*later, strict=True))
        print(f"{name:20}" + "".join(f"{each:8,.0f}" for each in figures), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=SIZES)
    for size in parser.parse_args().sizes:
        pools, windows = SIZES[size]
        print(f"{size:20}{'first':>8}{'CPU':>8}{'later':>8}{'CPU':>8}")
        with TemporaryDirectory() as home, Server(home, settings_for(pools)) as server:
            measure(server, pools, windows)


if __name__ == "__main__":
    main()
