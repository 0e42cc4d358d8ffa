"""What early signs gain and what they cost, through `Pipeline` and `Sampler` with default settings but no holdout.

    python -m tests.benchmarks.early [--seeds 24] [--first-seed 20000] [--late] [--keep FILE] [--seconds N] [JOURNEY...]

`--late` sets `learn_early = false`. With `--keep`, finished runs are noted in FILE and not run again, so that a long
measurement can be made in pieces of `--seconds` each. Seeds below 20,000 were used for tuning.

Regret is a share of uniform sampling's. The snapshot is read every day, and these are shares of the runs:
"winner", some slot was ever called `best`; "foretells" and "warns", the last word on the signs; "bait", a line was ever
called bait. Then comes the regret of Thompson sampling on sign-ups, on the same seeds.
"""

import argparse
import json
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from stream_app import Pipeline
from stream_app.client import Sampler
from stream_app.times import DAY, SECOND
from tests.benchmarks.journeys import HONEST, JOURNEYS, MISLEADING, Journey

FIGURES = ["regret", "winner", "foretells", "warns", "bait"]
START = 20_454 * DAY


class ClosedLoop:
    def __init__(self, world, learn_early):
        spec, self.world = world.spec, world
        self.ids = np.array([f"line-{line}" for line in range(world.lines)])
        pool = {
            "slots": {f"slot-{at}": {"lines": ids} for at, ids in enumerate(self.ids.reshape(spec.slots, -1).tolist())},
            "window": f"{spec.window}d",
            "after": f"{spec.after}d",
            "reward": spec.reward,
            "holdout": 0,
            "learn_early": learn_early,
        }
        self.pipeline, self.outcomes, self.snapshots = Pipeline({"pools": {"pool": pool}}), defaultdict(list), []

    def scores(self, day, live):
        self.pipeline.advance(START + day * DAY)
        self.snapshots.append(self.pipeline.snapshot("pool"))
        sampler, eligible = Sampler(self.snapshots[-1]), None if live.all() else self.ids[live].tolist()
        count = self.world.spec.daily
        self.pages = [sampler.draw(f"{self.world.seed}-{day}-{at}", eligible=eligible) for at in range(count)]
        scores = np.zeros((count, len(live)))
        np.put_along_axis(scores, np.array([[int(line[5:]) for line in page.lines] for page in self.pages]), 1, axis=1)
        return scores

    def meet(self, cohort):
        """A day's events all happen in its first seconds, and the next morning's snapshot has them."""
        now, first = START + cohort.day * DAY, 1 + cohort.day * len(cohort.x)
        head = {"type": "impression", "time": now, "pool": "pool", "holdout": False}
        self.pipeline.feed(
            head | {"visitor": at, "lines": page.lines, "propensities": page.propensities, "eligible": page.eligible}
            for at, page in enumerate(self.pages, first)
        )
        self.pipeline.feed(
            {"type": "link", "time": now + SECOND, "visitor": first + at, "user": f"u{first + at}"}
            for at in np.flatnonzero(cohort.signed_up).tolist()
        )
        rows, ages = cohort.values.nonzero()
        for at, age, value in zip(rows.tolist(), ages.tolist(), cohort.values[rows, ages].tolist(), strict=True):
            who = {"user": f"u{first + at}"} if cohort.signed_up[at] else {"visitor": first + at}
            outcome = {"type": "outcome", "time": now + age * DAY + 2 * SECOND, "value": value}
            self.outcomes[cohort.day + age].append(outcome | who)
        self.pipeline.feed(self.outcomes.pop(cohort.day, []))


class OnSignUps:
    """Thompson sampling with a Beta(1, 1) for each line, on sign-ups; or in a shop, on a purchase on the first day."""

    def __init__(self, world):
        self.world, self.rng, self.counts = world, np.random.default_rng([world.seed, 3]), np.ones((2, world.lines))

    def scores(self, day, live):
        return self.rng.beta(*self.counts, (self.world.spec.daily, len(live)))

    def meet(self, cohort):
        wins = cohort.signed_up | (cohort.values[:, 0] > 0)
        self.counts += np.array([wins, ~wins]) @ cohort.x


def regret_on_sign_ups(name, seed):
    return np.nan if name == "mirage" else (world := Journey(JOURNEYS[name], seed)).regret(OnSignUps(world))


def measure(name, seed, learn_early):
    """The `FIGURES` of one run."""
    world = Journey(JOURNEYS[name], seed)
    loop = ClosedLoop(world, learn_early)
    with np.errstate(invalid="ignore", divide="ignore"):
        regret = world.regret(loop)
    trust = (loop.snapshots[-1].get("early") or {}).get("trust")
    return [
        np.nan if name == "mirage" else regret,
        any(verdict["status"] == "best" for each in loop.snapshots for verdict in each["verdicts"]),
        trust == "foretells",
        trust in ("unrelated", "misleads"),
        any(line.get("early", {}).get("bait") for each in loop.snapshots for line in each["lines"]),
    ]


def report(runs):
    print(f"{'':12}{'runs':>5}" + "".join(f"{name:>12}" for name in [*FIGURES, "on sign-ups", "se regret"]))
    tables = {name: np.array(rows, float) for name, rows in runs.items()}
    for title, names in (("honest", HONEST), ("misleading", MISLEADING)):
        if runs.keys() >= set(names):
            # A seed gives every world much the same lines, so their errors are not independent.
            seeds = min(len(runs[name]) for name in names)
            tables[title] = np.mean([tables[name][:seeds] for name in names], axis=0)
    for name, table in tables.items():
        figures = [*table.mean(axis=0), table[:, 0].std() / len(table) ** 0.5]
        print(f"{name:12}{len(table):>5}" + "".join(f"{each:>12.3f}" for each in figures))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("journeys", nargs="*", default=list(JOURNEYS))
    parser.add_argument("--seeds", type=int, default=24)
    parser.add_argument("--first-seed", type=int, default=20_000)
    parser.add_argument("--late", action="store_true")
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--seconds", type=float, default=np.inf)
    args = parser.parse_args()
    kept = json.loads(args.keep.read_text()) if args.keep and args.keep.exists() else {}
    runs, deadline = defaultdict(list), time.monotonic() + args.seconds
    for seed in range(args.first_seed, args.first_seed + args.seeds):
        for name in args.journeys:
            key = f"{name} {seed} {'late' if args.late else 'early'}"
            if key not in kept and time.monotonic() < deadline:
                kept[key] = measure(name, seed, not args.late)
                if args.keep:
                    args.keep.write_text(json.dumps(kept))
            if key in kept:
                runs[name].append([*kept[key], regret_on_sign_ups(name, seed)])
    report(runs)


if __name__ == "__main__":
    main()
