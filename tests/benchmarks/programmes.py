"""Whole programmes of tests, with a known truth, through `Pipeline` and `Sampler`.

    python -m tests.benchmarks.programmes overall|null|gains [FIRST_SEED] [SEEDS]

Three pools each run three phases of three weeks, and ship their leader after two, whether or not it is proved.
A person comes on one or two devices, each of which is drawn for on its own, and converts by the first page that they
saw of each pool. Only those who convert sign in, which is when their devices are linked.
"""

import random
import sys
from statistics import fmean, stdev

from stream_app import Pipeline
from stream_app.client import Sampler
from stream_app.times import DAY, HOUR

START = 1_767_225_600_000
POOLS, WEEKS, PEOPLE_A_WEEK, BASE_RATE, SECOND_DEVICES = ("landing", "pricing", "signup"), 9, 2_400, 0.1, 0.2


class Programme:
    def __init__(self, seed, spread, has_overall=True, people=PEOPLE_A_WEEK):
        """`spread` is the standard deviation of a line's effect, as a part of the base rate."""
        self._rng, self._seed, self._spread, self._people = random.Random(seed), seed, spread, people
        self._pools = {pool: {"lines": {}, "control": [f"{pool}-0"]} for pool in POOLS}
        self._document = {"defaults": {"window": "3d", "grace": "1d", "reward": "any"}, "pools": self._pools}
        self._document |= {"overall": {"holdout": 0.1}} if has_overall else {}
        self.effects, self.true_total = {}, 0
        for pool in POOLS:
            self._add_lines(pool, 4)
        self.pipeline = Pipeline(self._document)
        self.pipeline.advance(START)

    def run(self):
        for week in range(WEEKS):
            self._week(week)
            for pool, table in self._pools.items():
                if week % 3 == 1:
                    table["ship"] = self.pipeline.snapshot(pool)["best_page"]["lines"]
                elif week % 3 == 2 and week < WEEKS - 1:
                    self.pipeline.next_phase(pool)
                    table["control"] = table.pop("ship")
                    self._add_lines(pool, 3)
                self.pipeline.apply(self._document)
            yield self.pipeline.results()
        self.pipeline.advance(START + (7 * WEEKS + 10) * DAY)
        yield self.pipeline.results()

    def _add_lines(self, pool, count):
        for _ in range(count):
            line = f"{pool}-{len(self._pools[pool]['lines'])}"
            self._pools[pool]["lines"][line], self.effects[line] = {}, self._rng.gauss(0, self._spread * BASE_RATE)

    def _week(self, week):
        """Its events come as one batch at its end."""
        samplers = {pool: Sampler(self.pipeline.snapshot(pool)) for pool in POOLS}
        self.pipeline.advance(end := START + 7 * (week + 1) * DAY)
        for day in range(7 * week, 7 * week + 7):
            for number in range(self._people // 7):
                self.pipeline.feed(self._person(f"{self._seed}-{day}-{number}", day, samplers))
        self.pipeline.advance(end)

    def _person(self, user, day, samplers):
        rng, time, gains, first, events = self._rng, START + day * DAY + HOUR, {}, None, []
        devices = [f"{user}-{device}" for device in range(1 + (rng.random() < SECOND_DEVICES))]
        for visitor in devices:
            for pool in rng.sample(POOLS, rng.choice([1, 2])):
                page, time = samplers[pool].draw(visitor), time + HOUR
                first = first or page
                gains.setdefault(pool, self.effects[page.lines[0]] - self.effects[f"{pool}-0"])
                events.append(page.impression() | {"time": time})
        base = BASE_RATE * (0.7 if day % 7 >= 5 else 1.1)
        rate = max(0, base + sum(gains.values()))
        self.true_total += 0 if first.overall else rate - base
        if rng.random() < rate:
            events += [{"type": "link", "time": time + HOUR, "visitor": each, "user": user} for each in devices]
            events.append({"type": "outcome", "time": time + 2 * HOUR, "user": user})
        return events


def overall(seeds, spread):
    covered = claimed = 0
    truths, totals = [], []
    for seed in seeds:
        programme = Programme(seed, spread)
        looks = [results["overall"] for results in programme.run()]
        low, high = looks[-1]["total_interval"]
        covered += low <= programme.true_total <= high
        claimed += any(look["verdict"] == "gain" for look in looks)
        truths.append(programme.true_total)
        totals.append(looks[-1]["total"])
    print(f"{len(seeds)} programmes: covered {covered}, a gain claimed at some look {claimed}")
    print(f"mean true total {fmean(truths):.1f}, reported {fmean(totals):.1f}")


def gains(seeds):
    for spread in (0, 0.1, 0.3):
        true, reported, totals, covered = [], [], [], 0
        for seed in seeds:
            *_, results = (programme := Programme(seed, spread, has_overall=False)).run()
            totals.append((programme.true_total, results["estimates"][0]["total"]))
            for phase in results["phases"]:
                if (line := phase["shipped"][0]) != (control := phase["control"][0]):
                    true.append(programme.effects[line] - programme.effects[control])
                    reported.append(phase["gain"]["difference"])
                    covered += phase["gain"]["interval"][0] <= true[-1] <= phase["gain"]["interval"][1]
        error = stdev(map(float.__sub__, reported, true)) / len(true) ** 0.5
        print(
            f"spread {spread:.0%}: {len(true)} winners truly gained {fmean(true) / BASE_RATE:.1%}, reported "
            f"{fmean(reported) / BASE_RATE:.1%} ± {error / BASE_RATE:.1%}, covered {covered / len(true):.0%}; "
            "total {:.0f}, estimated {:.0f}".format(*map(fmean, zip(*totals, strict=True)))
        )


if __name__ == "__main__":
    kind, first, count = [*sys.argv[1:], *["0", "100"][len(sys.argv) - 2 :]]
    chosen = range(int(first), int(first) + int(count))
    gains(chosen) if kind == "gains" else overall(chosen, 0.2 if kind == "overall" else 0)
