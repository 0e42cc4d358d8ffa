"""What the dashboard and the metrics cost a worker: python -m tests.benchmarks.dashboard

"Stall" is the longest that the event loop waited while a page and the metrics were asked for without pause, and "load"
is the part of a core that answering them took.
"""

import asyncio
import gc
import random
import time

from stream_app.times import DAY
from stream_app.web.dashboard import Addresses, Query
from stream_app.web.dashboard.page import live_page
from stream_app.web.metrics import exposition
from stream_app.web.overview_cache import OverviewCache
from tests.web.scenes import Scene

WATCHED_SECONDS = 10


def crowded(pools, lines, visitors):
    draw = random.Random(0)
    declared = {"context": {"device": ["mobile", "desktop"]}, "window": "2d"}
    scene = Scene({"defaults": declared}, shards=8)
    for day in range(5):
        ids = [f"{day}-{at}" for at in range(visitors)]
        scene.feed(
            {"type": "impression", "pool": f"pool {at % pools}", "visitor": visitor, "holdout": draw.random() < 0.05}
            | {"lines": [f"line {line}" for line in draw.sample(range(lines), 3)], "context": {"device": "mobile"}}
            for at, visitor in enumerate(ids)
        )
        scene.feed(({"type": "outcome", "visitor": each} for each in ids if draw.random() < 0.1), then_wait=DAY)
    return scene


def cpu_ms(work):
    work()
    start = time.process_time()
    result = work()
    return result, 1e3 * (time.process_time() - start)


async def watched(scene):
    async def ask(cache, work):
        while True:
            await cache.answer(None, work)
            await asyncio.sleep(0.25)

    works = (exposition, lambda overview: live_page(overview, Query(), Addresses()))
    tasks = [asyncio.create_task(ask(OverviewCache(scene), work)) for work in works]
    start, stall = time.process_time() - time.thread_time(), 0.0
    end = time.monotonic() + WATCHED_SECONDS
    while (before := time.monotonic()) < end:
        await asyncio.sleep(0.001)
        stall = max(stall, time.monotonic() - before)
    for task in tasks:
        task.cancel()
    return 1e3 * stall, (time.process_time() - time.thread_time() - start) / WATCHED_SECONDS


def measure(name, scene):
    gc.freeze()
    overview, reading = cpu_ms(lambda: scene.overview)
    (_, page), rendering = cpu_ms(lambda: live_page(overview, Query(), Addresses()))
    _, everything = cpu_ms(lambda: live_page(overview, Query(every_line=True), Addresses()))
    _, metrics = cpu_ms(lambda: exposition(overview))
    stall, load = asyncio.run(watched(scene))
    print(
        f"{name:12} page {reading + rendering:4.0f} ms ({len(page) // 1_000} kB), with every line "
        f"{reading + everything:4.0f} ms, metrics {reading + metrics:4.0f} ms, stall {stall:3.0f} ms, load {load:.1%}"
    )


if __name__ == "__main__":
    measure("one pool", Scene().days(30))
    measure("1,000 lines", crowded(1, 1_000, 20_000))
    measure("1,000 pools", crowded(1_000, 10, 10_000))
