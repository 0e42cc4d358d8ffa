"""CPU time of the mathematics, as its callers use it.

python -m tests.benchmarks.model
"""

import time
from dataclasses import replace

import numpy as np
import orjson

from stream_app import Moments, latent_weights, rank_for
from stream_app.tuning import tune_process
from tests.model.traffic import DEVICES, learned, observed, pages_of, taken

# Lines, lines a page, observations, days and settings.
POOLS = [
    (30, 3, 100, 60, {}),
    (30, 3, 200_000, 60, {"model": "plain"}),
    (30, 3, 200_000, 60, {}),
    (30, 3, 200_000, 60, {"context": DEVICES}),
    (30, 3, 2_000_000, 1_500, {"context": DEVICES}),
    (300, 5, 500_000, 60, {}),
    (1_000, 5, 500_000, 60, {"model": "plain", "bleed": 1}),
    (1_000, 5, 500_000, 60, {"context": DEVICES}),
    (1_000, 5, 2_000_000, 730, {"context": DEVICES}),
]


def seconds(job, *arguments):
    """The median of as many runs as fit in a fifth of a second."""
    times = []
    while sum(times) < 0.2:
        began = time.process_time()
        job(*arguments)
        times.append(time.process_time() - began)
    return np.median(times)


def traffic(rng, lines, pick, count, days):
    pages = np.argpartition(rng.random((min(count, 50_000), lines), np.float32), pick)[:, :pick]
    pages, context = pages[rng.integers(len(pages), size=count)], rng.integers(2, size=count)
    chance = 0.1 + rng.normal(0, 0.01, (2, lines))[context[:, None], pages].sum(axis=1)
    reward = (rng.random(count) < chance) * rng.integers(1, 9, count)
    batch = observed(pages, reward, days * rng.random(count), rng.random(count) < 0.05, context)
    return replace(batch, activity=((reward > 0) << rng.integers(14, size=count)).astype(np.uint32))


def time_records(model):
    """The weights, and then what the other two add. Medians of five, each time from the sums."""
    times = []
    for _ in range(5):
        model.clear_open(0)
        marks = [time.process_time()]
        for record in model.records(["weights", "agent", "history"]):
            orjson.dumps(record)
            marks.append(time.process_time())
        times.append(np.diff(marks))
    return np.median(times, axis=0)


def time_pool(rng, lines, pick, count, days, table):
    batch = traffic(rng, lines, pick, count, days)
    backlog = [taken(batch, slice(start, start + 25_000)) for start in range(0, count, 25_000)]
    live = [taken(batch, slice(start, start + 3)) for start in range(0, 96, 3)] * 8
    began = time.process_time()
    model = learned(*backlog, **table)
    size, page = len(model.save()), (time.process_time() - began) / count
    records = time_records(model)
    save, call = seconds(model.save), seconds(lambda: [*map(model.learn, live)]) / len(live)
    return page * 1e6, call * 1e6, *(records * 1e3), save * 1e3, size / 1e3


def time_moments(rng, lines):
    pages, rewards, moments = pages_of(rng, 4_096, lines, 5), rng.random(4_096), Moments(lines)
    rows = (pages[:, :, None] == np.arange(lines)).any(axis=1).astype(float)
    many, sparse = seconds(moments.push_many, rows, rewards), seconds(moments.push_pages, pages, rewards)
    solve = seconds(latent_weights, moments.cov_xx, moments.cov_xr, rank_for(moments.weight, lines))
    return seconds(moments.push, rows[0], 1.0) * 1e6, many / 4_096 * 1e6, sparse / 4_096 * 1e6, solve * 1e6


def row(name, cells):
    print(
        f"{name:58}" + "".join(f"{cell:>12}" if isinstance(cell, str) else f"{cell:12.2f}" for cell in cells),
        flush=True,
    )


if __name__ == "__main__":
    tune_process()
    rng = np.random.default_rng()
    row("Moments, µs an observation or a solve", ["push", "push_many", "push_pages", "solve"])
    for lines in (30, 300, 1_000):
        row(f"{lines} lines", time_moments(rng, lines))
    row("\nPoolModel", ["µs a page", "µs a call", "weights ms", "agent ms", "history ms", "save ms", "saved kB"])
    for pool in POOLS:
        lines, _, count, days, table = pool
        row(f"{lines} lines, {count:,} in {days:,} days {' '.join(table)}", time_pool(rng, *pool))
