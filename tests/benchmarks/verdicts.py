"""How often verdicts are false, how soon true ones come, and what the traffic that they need costs.

    python -m tests.benchmarks.verdicts [--seeds 100] [--first-seed 10000] [CASE...]

Visitors are drawn as arrays and fed to `PoolModel` directly, 14 days late, so that many seeds are affordable.
Settings are the defaults, with each slot's first lines as the control page. Seeds below 10,000 were used for tuning.
"""

import argparse
from collections import deque
from dataclasses import dataclass

import numpy as np

from stream_app.model.pool import PoolModel
from tests.model.traffic import drawn, ids, observed, settings


@dataclass(frozen=True)
class Case:
    effects: list
    """A list for each slot, of what its lines add to the rate."""
    daily: int = 150
    days: int = 180
    look_every: int = 1
    pick: int = 1
    base: float = 0.1
    later: tuple | None = None
    """A day, and the effects from then on."""


CASES = {
    "two_equal": Case([[0, 0]]),
    "eight_equal": Case([[0] * 8]),
    "three_slots_equal": Case([[0, 0]] * 3),
    "tie_at_the_top": Case([[-0.03, 0, 0, -0.03]], daily=400),
    "equal_beside_a_winner": Case([[0, 0], [0, 0.1]], daily=400),
    "a_fifth_better": Case([[0, 0.02]], daily=200, look_every=3),
    "best_of_eight": Case([[0] * 7 + [0.03]], daily=600, look_every=3),
    "three_slots": Case([[0, 0.02]] * 3, daily=400, look_every=3),
    "four_of_sixty": Case([[0] * 56 + [0.03] * 4], daily=2_000, days=90, look_every=3, pick=4),
    "comeback": Case([[0.02, -0.02]], days=240, look_every=6, later=(60, [[0.02, 0.08]])),
}
FIGURES = ["false ever", "lift ever", "stands", "withdrawn", "median day", "regret", "starved"]
DELAY_DAYS = 14


def run(case, seed):
    rng, lines = np.random.default_rng(seed), np.array(case.effects).size
    names = np.array(ids(lines)).reshape(len(case.effects), -1)
    slots = {f"s{at}": {"lines": each, "pick": case.pick} for at, each in enumerate(names.tolist())}
    model = PoolModel(settings(slots=slots, control=names[:, : case.pick].ravel().tolist()))
    waiting, false, lift, stood, lost, at_stake = deque(), False, False, [], 0, 0
    for day in range(case.days):
        effects = np.array(case.later[1] if case.later and day >= case.later[0] else case.effects, float)
        ranked = -np.sort(-effects)
        if len(waiting) == DELAY_DAYS:
            model.learn(waiting.popleft())
        if day % case.look_every == 0:
            record = model.weights_record()
            truth = [
                sorted(own[each > order[case.pick]]) for own, each, order in zip(names, effects, ranked, strict=True)
            ]
            said = [
                (each["status"] == "best", each["lines"] == true)
                for each, true in zip(record["verdicts"], truth, strict=True)
            ]
            false |= any(best and not right for best, right in said) and not case.later
            stood.append(all(map(all, said)))
            lift |= bool(record["lift"]["verdict"])
        pages, held = drawn(rng, record, case.daily)
        rates = case.base + effects.ravel()[pages].sum(axis=1)
        waiting.append(observed(pages, rng.random(case.daily) < rates, day, held, names=ids(lines)))
        best = ranked[:, : case.pick].sum()
        lost, at_stake = (
            lost + case.base + best - rates[~held].mean(),
            at_stake + best - case.pick * effects.mean(axis=1).sum(),
        )
    first = np.argmax(stood) * case.look_every if any(stood) else np.inf
    withdrawn = (np.diff(np.array(stood, int)) < 0).any()
    starved = (pages == effects.argmax()).any(axis=1).mean() < 0.2
    return false, lift, stood[-1], withdrawn, first, lost / at_stake if at_stake else np.nan, starved


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=10_000)
    args = parser.parse_args()
    print(f"{'':24}" + "".join(f"{name:>12}" for name in FIGURES))
    for name in args.cases:
        runs = np.array([run(CASES[name], args.first_seed + seed) for seed in range(args.seeds)], float)
        figures = runs.mean(axis=0)
        figures[4] = np.median(runs[:, 4])
        print(f"{name:24}" + "".join(f"{each:12.2f}" for each in figures), flush=True)
