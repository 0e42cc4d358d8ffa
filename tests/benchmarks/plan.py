"""The forecasts of `stream-app plan`, beside closed loops through `Pipeline` and `Sampler` with default settings.

    python -m tests.benchmarks.plan [--seeds 30] [--first-seed 10000] [--aims earn decide] [SCENARIO...]

Visitors convert within a day, and the snapshot is read every day. The loops run side by side until half have a verdict.
"""

import argparse
import time
from itertools import count, product

import numpy as np

from stream_app import Pipeline
from stream_app.client import Sampler
from stream_app.simulation.planning import Scenario, forecast
from stream_app.times import DAY, HOUR

START = 20_454 * DAY
SCENARIOS = {
    "two": Scenario(visitors=300, rate=0.1, lines=2, effect=0.2, window_ms=14 * DAY, holdout=0.05),
    "rare": Scenario(visitors=500, rate=0.01, lines=2, effect=1.0, window_ms=14 * DAY, holdout=0.05),
    "six": Scenario(visitors=400, rate=0.05, lines=6, effect=0.6, window_ms=7 * DAY, holdout=0.05),
}


def closed_loop(scenario, aim, seed):
    """Each day, whether there is a verdict, whether the best line leads, and the best line's share."""
    rng, lines = np.random.default_rng(seed), [f"line-{line}" for line in range(scenario.lines)]
    pool = {"slots": {"copy": {"lines": lines}}, "window": f"{scenario.window_ms // DAY}d", "reward": "any"}
    pipeline = Pipeline({"pools": {"pool": pool | {"control": lines[-1:], "aim": aim}}})
    for day in count():
        pipeline.advance(now := START + day * DAY)
        sampler = Sampler(pipeline.snapshot("pool"))
        pages = [sampler.draw(f"{seed}-{day}-{at}") for at in range(scenario.visitors)]
        best = np.array([page.lines == lines[:1] for page in pages])
        (verdict,) = sampler.snapshot["verdicts"]
        yield verdict["status"] in ("best", "better", "equal"), verdict["lines"] == lines[:1], best.mean()
        pipeline.feed({"type": "impression", "time": now, "visitor": page.visitor, **page.properties} for page in pages)
        converted = np.flatnonzero(rng.random(len(pages)) < scenario.rate * (1 + scenario.effect * best))
        pipeline.feed({"type": "outcome", "time": now + HOUR // 60, "visitor": pages[at].visitor} for at in converted)


def median_day(scenario, aim, seeds):
    loops = {seed: closed_loop(scenario, aim, seed) for seed in seeds}
    shares, mean_shares = {}, []
    while 2 * len(loops) > len(seeds):
        for seed, loop in list(loops.items()):
            decided, is_best_named, shares[seed] = next(loop)
            if decided:
                del loops[seed]
                shares[seed] = is_best_named
        mean_shares.append(np.mean(list(shares.values())))
    return len(mean_shares) - 1, np.mean(mean_shares)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--aims", nargs="+", default=["earn", "decide"])
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=10_000)
    args = parser.parse_args()
    for name, aim in product(args.scenarios, args.aims):
        began = time.process_time()
        planned = forecast(SCENARIOS[name], aim)
        median = planned.day_by_which(0.5)
        seconds = time.process_time() - began
        day, share = median_day(SCENARIOS[name], aim, range(args.first_seed, args.first_seed + args.seeds))
        print(
            f"{name}, {aim}: planned day {median:.0f} and share {planned.best_share_until(median):.2f} "
            f"in {seconds:.1f} s; closed loops, day {day} and share {share:.2f}",
            flush=True,
        )
