"""What the closed loop gains and how honest its figures are, through `PoolModel` and `Sampler`.

    python -m tests.benchmarks.learning [--seeds 60] [--first-seed 10000] [--holdout 0] [WORLD...]
    python -m tests.benchmarks.learning --seeds 200 --upworthy FOLDER

FOLDER has impressions.csv and clicks.csv, with a row per headline test of the Upworthy Research Archive
(Matias and others, CC BY 4.0). Seeds below 10,000 were used for tuning.

Regret is a share of uniform sampling's. The other figures are read from the last snapshot of each run.
"""

import argparse
import csv
from collections import deque
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from stream_app.client import Sampler
from stream_app.model.pool import PoolModel
from tests.benchmarks.worlds import WORLDS, Spec, World
from tests.model.traffic import ids, observed, settings, snapshot_of

NINE = ["trickle", "landing", "busy", "drift", "slowdrift", "trend", "newlines", "segments", "wide"]
FIGURES = ["regret", "thompson", "covered", "leader", "false best", "lift", "lift known"]
# The archive's authors advise leaving these tests out, since their visitors were not assigned at random.
UNRELIABLE = datetime(2013, 6, 25, tzinfo=UTC).timestamp(), datetime(2014, 1, 11, tzinfo=UTC).timestamp()


class ClosedLoop:
    """The world delays the rewards and has no early signs, so its pages go straight to the model."""

    def __init__(self, world, holdout, round_days=1):
        spec, self.world, self.round_days = world.spec, world, round_days
        self.ids = np.array(ids(world.lines))
        by_slot = self.ids.reshape(spec.slots, -1).tolist()
        slots = {f"slot-{at}": {"lines": lines, "pick": spec.pick} for at, lines in enumerate(by_slot)}
        self.contexts = [{"segment": str(each)} for each in range(spec.segments)]
        context = {"segment": list(map(str, range(spec.segments)))} if spec.segments > 1 else {}
        window = f"{max(spec.delay, 1) * round_days}d"
        self.model = PoolModel(settings(slots=slots, context=context, holdout=holdout, window=window))
        self.drawn, self.learned = deque(), []

    def scores(self, t, segment, live):
        sampler, eligible = Sampler(snapshot_of(self.model)), None if live.all() else self.ids[live].tolist()
        pages = [
            sampler.draw(f"{self.world.seed}-{t}-{at}", self.contexts[each], eligible)
            for at, each in enumerate(segment)
        ]
        lines = np.array([[int(line[1:]) for line in page.lines] for page in pages])
        odds = np.array([page.propensities for page in pages])
        self.drawn.append((lines, odds, np.array([page.holdout for page in pages]), eligible))
        scores = np.zeros((len(pages), len(self.ids)))
        np.put_along_axis(scores, lines, 1, axis=1)
        return scores

    def learn(self, batch):
        lines, odds, held, eligible = self.drawn.popleft()
        page, day = np.arange(batch.reward.size) % len(lines), len(self.learned) * self.round_days
        pages = observed(
            lines[page], batch.reward.ravel(), day, held[page], batch.segment[page], self.ids.tolist(), self.contexts
        )
        # Where visitors cycle through a few draws, propensities would show up the pages as cached.
        pages = replace(pages, propensities=odds) if len(page) == len(lines) else pages
        self.model.learn(replace(pages, eligible=0 * page, eligible_sets=[eligible]) if eligible else pages)
        self.learned.append((batch, held))


class Thompson:
    """Beta(1, 1) for each line, on whether there was a reward."""

    def __init__(self, world):
        self.rng, self.counts = np.random.default_rng([world.seed, 3]), np.ones((2, world.lines))

    def scores(self, t, segment, live):
        return self.rng.beta(*self.counts, (len(segment), len(live)))

    def learn(self, batch):
        wins = (batch.reward > 0).sum(axis=0)
        self.counts += np.array([wins, len(batch.reward) - wins]) @ batch.x


def true_weights(world, learned):
    """What each line now adds against its slot's mean, in the place of a line of that slot on the pages shown."""
    spec, effect = world.spec, world.effect[len(learned) - 1].mean(axis=0)
    pages = np.vstack([batch.x[:10] for batch, _ in learned])
    log_odds, weights = world.base[: len(learned)].mean() + pages @ effect, []
    for lines in np.arange(world.lines).reshape(spec.slots, -1):
        rest = log_odds - pages[:, lines] @ effect[lines] / spec.pick
        rates = (1 / (1 + np.exp(-rest[:, None] - effect[lines]))).mean(axis=0)
        weights.append(rates - rates.mean())
    return np.array(weights)


def true_lift(world, learned):
    rng, segment, gains = np.random.default_rng([world.seed, 4]), np.arange(200) % world.spec.segments, []
    for t, (batch, held) in enumerate(learned):
        uniform = world.mean(t, world.choose(t, rng.random((200, world.lines))), segment)
        gains.append(batch.truth[~held].mean() - uniform.mean())
    return np.mean(gains)


def measure(world, holdout, round_days=1):
    """The `FIGURES` of one run."""
    loop, best, uniform = ClosedLoop(world, holdout, round_days), world.oracle(), world.uniform()
    at_stake = best - uniform if world.spec.scale else np.nan
    regrets = [(best - world.run(each)) / at_stake for each in (loop, Thompson(world))]
    record, truth = loop.model.weights_record(), true_weights(world, loop.learned)
    lines, lift = record["lines"], record["lift"]
    low, high = np.array([line["interval"] or [-np.inf, np.inf] for line in lines]).T
    covered = (low <= truth.ravel() + 1e-15) & (truth.ravel() - 1e-15 <= high)
    truly_best = loop.ids[(truth > np.sort(truth)[:, [-world.spec.pick - 1]]).ravel()]
    named = [line for verdict in record["verdicts"] if verdict["status"] == "best" for line in verdict["lines"]]
    false_best = not np.isin(named, truly_best).all()
    known = lift["status"] == "measured"
    lift_covered = lift["interval"][0] <= true_lift(world, loop.learned) <= lift["interval"][1] if known else np.nan
    leader = covered[np.argmax([line["weight"] for line in lines])]
    return [*regrets, covered.mean(), leader, false_best, lift_covered, known if holdout else np.nan]


def headline_worlds(folder, count, first_seed):
    """Real tests, each headline's click rate taken as the truth."""
    shown, clicks = (
        {row[0]: np.array(row[1:], float) for row in list(csv.reader((folder / name).read_text().splitlines()))[1:]}
        for name in ("impressions.csv", "clicks.csv")
    )
    reliable = (test for test in shown if not UNRELIABLE[0] <= int(test[:8], 16) < UNRELIABLE[1])
    tests = [clicks[test][shown[test] > 0] / shown[test][shown[test] > 0] for test in reliable]
    tests = [rates for rates in tests if len(set(rates)) > 1]
    rng = np.random.default_rng(first_seed)
    for seed, at in enumerate(rng.choice(len(tests), count, replace=False).tolist(), first_seed):
        rates = rng.permutation(tests[at]).clip(1e-9)
        world = World(Spec(1, len(rates), rounds=50, delay=0), seed)
        world.base[:], world.effect[:] = 0, np.log(rates / (1 - rates))
        yield world


def summary(name, runs):
    """Prints the mean of each figure, and the standard errors of the regrets. Returns both."""
    known = [column[~np.isnan(column)] for column in np.array(runs, float).T]
    means = [column.mean() if len(column) else np.nan for column in known]
    errors = [column.std() / len(column) ** 0.5 if len(column) else np.nan for column in known[:2]]
    print(row(name, len(runs), [*means, *errors]), flush=True)
    return means[:2], errors


def row(name, runs, figures):
    return f"{name:10}{runs:>5}" + "".join(f"{'' if np.isnan(each) else f'{each:.3f}':>11}" for each in figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("worlds", nargs="*", default=NINE)
    parser.add_argument("--seeds", type=int, default=60)
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument("--holdout", type=float, default=0)
    parser.add_argument("--upworthy", type=Path)
    args = parser.parse_args()
    print(f"{'':10}{'runs':>5}" + "".join(f"{name:>11}" for name in [*FIGURES, "se regret", "se thomp."]))
    if args.upworthy:
        worlds = headline_worlds(args.upworthy, args.seeds, args.first_seed)
        summary("upworthy", [measure(world, args.holdout) for world in worlds])
    else:
        seeds, results = range(args.first_seed, args.first_seed + args.seeds), []
        for name in args.worlds:
            # That world's rounds are the weeks of two years.
            round_days = 7 if name == "handful" else 1
            results.append(
                summary(name, [measure(World(WORLDS[name], seed), args.holdout, round_days) for seed in seeds])
            )
        means, errors = np.array(results).transpose(1, 0, 2)
        print(row("mean", "", [*means.mean(axis=0), *[np.nan] * 5, *np.linalg.norm(errors, axis=0) / len(errors)]))
