"""How often claims are false, how soon true ones come, and what the traffic that they need costs.

    python -m tests.benchmarks.verdicts [--seeds 200] [--first-seed 10000] [CASE...]

Visitors are drawn as arrays from the pool's policy and fed to `PoolModel` directly, so that many seeds are affordable.
Settings are the defaults, with each slot's first lines as the control page. Seeds below 10,000 were used for tuning.

The first figures are shares of the runs: that a wrong winner was ever named; that a lift was ever claimed; that any
claim at all was ever false, a harm or a fault in logging included; that the right winners stand at the end.
"""

import argparse
from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np

from stream_app.model.pool import PoolModel
from stream_app.times import DAY
from tests.model.traffic import DEVICES, START, drawn, ids, observed, settings


@dataclass(frozen=True)
class Case:
    effects: list
    """A list for each slot, of what its lines add to the rate."""
    daily: int = 150
    days: int = 180
    look_every: int = 1
    delay: int = 14
    """The days until a reward is known. With 1, traffic follows luck as fast as early signs let it."""
    pick: int = 1
    base: float = 0.1
    later: tuple | None = None
    """A day, and the effects from then on."""
    sigma: float = 0
    """Of the logarithm of a conversion's amount."""
    far: tuple = (0, 1)
    """The share of visitors in a region that converts half as often, and the days between its sampler's snapshots."""
    weekends: float = 1
    """The rate then, against that of weekdays."""
    table: dict = field(default_factory=dict)
    even: bool = False
    """Whether all visitors get the first day's policy, as in an A/B test."""


GUARDED = {"watch": {"tickets": {"reward": "any", "better": "lower"}}}
EQUAL = Case([[0, 0]], daily=300, days=120, delay=1, table=GUARDED)
A_FIFTH = Case([[0, 0.02]], daily=300, days=240, table={"holdout": 0})
CASES = {
    "two_equal": EQUAL,
    "eight_equal": replace(EQUAL, effects=[[0] * 8], table={}),
    "three_slots_equal": replace(EQUAL, effects=[[0, 0]] * 3, table={}),
    "rare": replace(EQUAL, effects=[[0] * 3], base=0.003, daily=100, days=180, weekends=0.5, table={}),
    "skewed": replace(EQUAL, sigma=2, table={}),
    "frozen_region": replace(EQUAL, far=(0.3, 999), table={}),
    "mostly_frozen": replace(EQUAL, far=(0.7, 999), daily=100, days=180, table={}),
    "lagging_region": replace(EQUAL, far=(0.3, 14), effects=[[0, 0]] * 2, table={"context": DEVICES}),
    "second_place_tied": replace(EQUAL, effects=[[0, 0.08, 0, 0]], pick=2, daily=1_000, table={}),
    "equal_beside_a_winner": replace(EQUAL, effects=[[0, 0], [0, 0.1]], table={}),
    "deciding_equal": replace(EQUAL, table={"aim": "decide"}),
    "a_fifth_better": A_FIFTH,
    "deciding": replace(A_FIFTH, table={"holdout": 0, "aim": "decide"}),
    "even_split": replace(A_FIFTH, even=True),
    "best_of_eight": Case([[0] * 7 + [0.03]], daily=600, look_every=3),
    "three_slots": Case([[0, 0.02]] * 3, daily=400, look_every=3),
    "four_of_sixty": Case([[0] * 56 + [0.03] * 4], daily=2_000, days=90, look_every=3, pick=4),
    "comeback": Case([[0.02, -0.02]], days=240, look_every=6, later=(60, [[0.02, 0.08]])),
}
FIGURES = ["false winner", "lift", "any false", "stands", "withdrawn", "median day", "regret", "starved", "better"]


def is_wrong(verdict, effects, control):
    """`effects` are those of its slot's lines."""
    named = [effects[line] for line in verdict["lines"]]
    others = [effect for line, effect in effects.items() if line not in verdict["lines"]]
    if verdict["status"] == "better":
        gaining = [effects[line] for line in verdict["lines"] if line not in control]
        return min(gaining) <= max(effects[line] for line in control if line not in verdict["lines"])
    return verdict["status"] == "by_context" or (verdict["status"] == "best" and min(named) <= max(others))


def visitors(rng, case, day, effects, record, old_record):
    """A day's observations, and what each page was expected to earn."""
    is_far, device = rng.random(case.daily) < case.far[0], rng.integers(2, size=case.daily)
    values = np.array(DEVICES["device"])[device]
    pages, held, odds = drawn(rng, record, case.daily, values)
    if is_far.any():
        pages[is_far], held[is_far], odds[is_far] = drawn(rng, old_record, is_far.sum(), values[is_far])
    rates = case.base + effects.ravel()[pages].sum(axis=1)
    converts = rng.random(case.daily) < rates * (1 - is_far / 2) * (case.weekends if day % 7 < 2 else 1)
    reward = converts * rng.lognormal(0, case.sigma, case.daily)
    batch = observed(pages, reward, day, held, device, ids(effects.size))
    return replace(batch, propensities=odds, watch=1.0 * (rng.random((case.daily, 1)) < 0.05)), rates[~held]


def run(case, seed, until_it_stands=False):
    """The `FIGURES` of one run."""
    rng, names = np.random.default_rng(seed), np.reshape(ids(np.size(case.effects)), (len(case.effects), -1))
    slots = {f"s{at}": {"lines": each, "pick": case.pick} for at, each in enumerate(names.tolist())}
    controls = names[:, : case.pick].tolist()
    model = PoolModel(settings(slots=slots, control=np.ravel(controls).tolist(), window=f"{case.delay}d", **case.table))
    waiting, false, lift, others, stood, lost, at_stake = deque(), False, False, False, [], 0, 0
    for day in range(case.days):
        effects = np.array(case.later[1] if case.later and day >= case.later[0] else case.effects, float)
        if len(waiting) == case.delay:
            model.learn(waiting.popleft())
        if day % case.look_every == 0:
            # One running window tells the pool that more are coming.
            model.clear_open(START + day * DAY)
            model.learn_open(observed([0], 0, day, names=ids(1)))
            record = model.weights_record()
            verdicts, truths = (
                record["verdicts"],
                (dict(zip(*x, strict=True)) for x in zip(names, effects, strict=True)),
            )
            wrong = list(map(is_wrong, verdicts, truths, controls))
            false |= any(wrong) and not case.later
            stood.append(not any(wrong) and all(each["status"] == "best" for each in verdicts))
            lift |= bool(record["lift"]["verdict"])
            others |= any(
                each.get("harms") or each.get("reason") in ("cached", "lost_impressions") for each in verdicts
            )
            if until_it_stands and stood[-1]:
                break
        if day % case.far[1] == 0 and not (case.even and day):
            old_record = record
        batch, rates = visitors(rng, case, day, effects, old_record if case.even else record, old_record)
        waiting.append(batch)
        best = -np.sort(-effects)[:, : case.pick].sum()
        lost, at_stake = lost + case.base + best - rates.mean(), at_stake + best - case.pick * effects.mean(1).sum()
    return (
        false,
        lift,
        false or others or (lift and not at_stake),
        stood[-1],
        (np.diff(np.array(stood, int)) < 0).any(),
        np.argmax(stood) * case.look_every if any(stood) else np.inf,
        lost / at_stake if at_stake else np.nan,
        (batch.lines == effects.argmax()).any(axis=1).mean() < 0.2,
        not any(wrong) and all(each["status"] in ("better", "best") for each in verdicts),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument("--until-it-stands", action="store_true", help="end each run at its verdict")
    args = parser.parse_args()
    print(f"{'':24}" + "".join(f"{name:>13}" for name in FIGURES))
    for name in args.cases:
        seeds = range(args.first_seed, args.first_seed + args.seeds)
        runs = np.array([run(CASES[name], seed, args.until_it_stands) for seed in seeds], float)
        figures = runs.mean(axis=0)
        figures[5] = np.median(runs[:, 5])
        print(f"{name:24}" + "".join(f"{each:13.3f}" for each in figures), flush=True)
