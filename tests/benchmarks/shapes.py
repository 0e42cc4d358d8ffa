"""CPU microseconds an event through the stages, from JSON bytes and by `Pipeline.feed`, for many shapes of load.

    python -m tests.benchmarks.shapes [--events 100000] [--seed N] [SHAPE...]

Each shape runs at the given size and at ten times that. The seed is fresh unless given.
"""

import argparse
import gc
import random
import time
from dataclasses import dataclass

import orjson

from stream_app import Pipeline
from stream_app.runners.blas import one_blas_thread
from stream_app.runners.replay import Replay
from stream_app.settings.load import load_settings
from stream_app.stages.intake.stage import SLICE_EVENTS
from stream_app.tuning import tune_process
from tests.benchmarks.load import DAY, START, iso


@dataclass(frozen=True)
class Shape:
    pools: int = 20
    hot_share: float = 0.0
    lines: int = 30
    page_sizes: tuple[int, ...] = (3,)
    padding: int = 0
    outcomes: float = 0.2
    bad: float = 0.0
    by_user: bool = False
    context: bool = False
    one_visitor: bool = False
    unmatched: bool = False


SHAPES = {
    "usual": Shape(),
    "1-pool": Shape(pools=1),
    "5000-pools": Shape(pools=5000),
    "hot-pool": Shape(pools=200, hot_share=0.95),
    "3-lines": Shape(lines=3, page_sizes=(1,)),
    "1000-lines": Shape(pools=2, lines=1000, page_sizes=(5,)),
    "mixed-pages": Shape(lines=80, page_sizes=(1, 2, 3, 5, 8) * 20 + (64,)),
    "context": Shape(context=True),
    "2-kB": Shape(padding=1800),
    "100-outcomes": Shape(outcomes=100),
    "1%-bad": Shape(bad=0.01),
    "50%-bad": Shape(bad=0.5),
    "by-user": Shape(by_user=True),
    "one-visitor": Shape(one_visitor=True, outcomes=1),
    "unmatched": Shape(outcomes=100, unmatched=True),
}
FAULTS = [{"time": "yesterday"}, {"visitor": None, "user": None}, {"lines": "a", "value": []}]


def events_of(shape, count, rng):
    made = 0
    while made < count:
        at, visitor = START + made * 60 * DAY // count, "v" if shape.one_visitor else f"{rng.getrandbits(128):032x}"
        pool = 0 if rng.random() < shape.hot_share else rng.randrange(shape.pools)
        lines = [f"line-{line}" for line in rng.sample(range(shape.lines), rng.choice(shape.page_sizes))]
        events = [{"type": "impression", "time": iso(at), "pool": f"pool-{pool}", "visitor": visitor, "lines": lines}]
        events[0]["context"] = {"device": rng.choice(("mobile", "desktop"))}
        for _ in range(int(shape.outcomes + rng.random())):
            who = (
                {"user": f"u{visitor}"}
                if shape.by_user
                else {"visitor": rng.getrandbits(60) if shape.unmatched else visitor}
            )
            events.append({"type": "outcome", "time": iso(at + rng.randrange(14 * DAY)), "name": "saved", **who})
        if shape.by_user and len(events) > 1:
            events.append({"type": "link", "time": iso(at + 1000), "visitor": visitor, "user": f"u{visitor}"})
        for event in events:
            event |= {"id": f"{rng.getrandbits(128):032x}"} | ({"note": "x" * shape.padding} if shape.padding else {})
            yield event | rng.choice(FAULTS) if rng.random() < shape.bad else event
        made += len(events)


@one_blas_thread()
def from_bytes(config, records):
    """As `replay` does."""
    replay = Replay(load_settings(config).rules)
    for start in range(0, len(records), SLICE_EVENTS):
        replay.add(replay.intake.decode(records[start : start + SLICE_EVENTS], "native"))
    replay.finish(START + 100 * DAY)
    return list(replay.stages.snapshots())


def fed(config, events, singly=False):
    pipeline = Pipeline(config)
    for batch in ([event] for event in events) if singly else [events]:
        pipeline.feed(batch)
    pipeline.advance(START + 100 * DAY)
    return pipeline.snapshots()


def cost(job, config, events, **options):
    began = time.process_time()
    job(config, events, **options)
    return (time.process_time() - began) / len(events) * 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=time.time_ns() % 10**6)
    args = parser.parse_args()
    rng = random.Random(args.seed)
    tune_process()
    fed({}, list(events_of(Shape(), 1000, rng)))
    print(f"seed {args.seed}\n{'':14}{'bytes':>8}{'x10':>8}{'ratio':>8}{'feed':>8}{'singly':>8}")
    for name in args.shapes:
        shape = SHAPES[name]
        config = {"defaults": {"context": {"device": ["mobile", "desktop"]}}} if shape.context else {}
        events = list(events_of(shape, args.events, rng))
        sizes = [list(map(orjson.dumps, each)) for each in (events, events_of(shape, 10 * args.events, rng))]
        gc.freeze()
        small, large = (cost(from_bytes, config, records) for records in sizes)
        figures = small, large, large / small, cost(fed, config, events), cost(fed, config, events, singly=True)
        print(f"{name:14}" + "".join(f"{figure:8.2f}" for figure in figures), flush=True)
