"""CPU milliseconds a pool for one round of a live service, from its new events to the three published records.

    python -m tests.benchmarks.pools [--pools 200] [--visitors 2 200] [--rounds 10]

Each pool has had that many visitors a day for a month. Rounds are as far apart as the service would put them.
"""

import argparse
import random
import time

from stream_app import Pipeline
from stream_app.times import DAY, SECOND
from stream_app.tuning import tune_process
from tests.benchmarks.load import START


def visit(rng, pool, at):
    visitor, lines = f"{rng.getrandbits(64):x}", [f"line-{line}" for line in rng.sample(range(30), 3)]
    yield {"type": "impression", "time": at, "pool": f"pool-{pool}", "visitor": visitor, "lines": lines}
    if rng.random() < 0.2:
        yield {"type": "outcome", "time": at + rng.randrange(14 * DAY), "visitor": visitor}


def time_rounds(rng, pools, visitors, rounds):
    pause, now = max(5 * SECOND, pools * SECOND // 10 + pools * visitors * 14 // 10), START + 30 * DAY
    visits = (visit(rng, rng.randrange(pools), START + rng.randrange(31 * DAY)) for _ in range(31 * pools * visitors))
    events = [event for each in visits for event in each]
    pipeline, later = Pipeline({}), [event for event in events if now < event["time"] <= now + (rounds + 2) * pause]
    pipeline.feed(event for event in events if event["time"] <= now)
    del events
    costs, published = [], []
    for at in range(now, now + (rounds + 2) * pause, pause):
        began = time.process_time()
        pipeline.feed(event for event in later if at - pause < event["time"] <= at)
        pipeline.advance(at)
        published.append(sum(report.key.endswith("/weights") for report in pipeline.stages.reports(1_000 * at)))
        costs.append(time.process_time() - began)
    # The first rounds load the history.
    return pause / SECOND, sum(costs[2:]) / rounds / pools * 1e3, sum(published[2:]) / rounds / pools


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", type=int, default=200)
    parser.add_argument("--visitors", type=int, nargs="+", default=[2, 200])
    parser.add_argument("--rounds", type=int, default=10)
    args = parser.parse_args()
    tune_process()
    for visitors in args.visitors:
        pause, cost, share = time_rounds(random.Random(), args.pools, visitors, args.rounds)
        print(
            f"{visitors:,} visitors a day, a round every {pause:.0f} s: {cost:.2f} ms, {share:.0%} of pools published"
        )
