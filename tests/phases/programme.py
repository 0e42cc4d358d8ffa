"""A team that tests three pools again and again, slips now and then, and keeps its own books of every visitor.

The books share nothing with the stages: they note the phase as each impression is sent, and join in plain Python.
"""

import random
from collections import Counter, defaultdict
from typing import NamedTuple

from stream_app.client import Sampler

POOLS = ("landing", "pricing", "signup")


class Goal(NamedTuple):
    window_ms: int
    reward: str


def settings(window_ms, **defaults):
    defaults["watch"] = {"later": {"window": f"{1.25 * window_ms / 1000}s", "reward": "count"}}
    lines = {"slots": {"headline": {"lines": ["a", "b", "c"]}}, "control": ["a"], "holdout": 0.1}
    return {
        "defaults": {"window": f"{window_ms / 1000}s", "reward": "any", **defaults},
        "overall": {"holdout": 0.1},
        "pools": dict.fromkeys(POOLS, lines),
    }


class Team:
    """`change` takes an action of `POST /settings/changes` and returns its number. `weights` gives a record."""

    def __init__(self, seed, window_ms, change, weights):
        self.rng, self._change, self._weights = random.Random(seed), change, weights
        self.phase, self._last_phase = dict.fromkeys(POOLS, 1), dict.fromkeys(POOLS, 1)
        self._goals = {(pool, 1): Goal(window_ms, "any") for pool in POOLS}
        self._trials, self._outcomes = defaultdict(dict), defaultdict(list)
        self._overall = {}
        self._lines, self._visitors = {pool: ["a", "b", "c"] for pool in POOLS}, 0

    def visits(self, count, now):
        """Impressions for now, and outcomes for later. A fifth come back, also across a change of phase."""
        samplers, impressions, outcomes = {pool: Sampler(self._weights(pool)) for pool in POOLS}, [], []
        fresh = range(self._visitors, self._visitors + count)
        back = self.rng.sample(range(max(0, fresh[0] - 3 * count), fresh[0]), min(fresh[0], count // 5))
        self._visitors += count
        for visitor in (f"v{number}" for number in (*fresh, *back)):
            for pool in self.rng.sample(POOLS, self.rng.choice([1, 1, 2])):
                page = samplers[pool].draw(visitor)
                impressions.append(page.impression() | {"time": now})
                self._overall[visitor] = page.overall
                if not page.overall:
                    self._trials[pool, self.phase[pool]].setdefault(visitor, (now, page.lines[0]))
            for _ in range(self.rng.choice([0, 0, 0, 1, 2])):
                time = now + int(self.rng.uniform(0.01, 1.3) * self._goals[POOLS[0], 1].window_ms)
                outcomes.append({"type": "outcome", "time": time, "visitor": visitor})
                self._outcomes[visitor].append(time)
        return impressions, outcomes

    def ship(self, pool):
        self._change({"type": "patch", "patch": {"pools": {pool: {"ship": [self._lines[pool][-1]]}}}})

    def next(self, pool):
        self._lines[pool].append(f"x{len(self._lines[pool])}")
        patch = {"slots": {"headline": {"lines": self._lines[pool]}}}
        return self._start(pool, {"type": "next", "pool": pool, "patch": patch})

    def reset(self, pool):
        return self._start(pool, {"type": "reset", "pool": pool})

    def new_goal(self, pool, **goal):
        goal = self._goals[pool, self.phase[pool]]._replace(**goal)
        patch = {"window": f"{goal.window_ms / 1000}s", "reward": goal.reward}
        return self._start(pool, {"type": "patch", "patch": {"pools": {pool: patch}}}, goal)

    def undo(self, started):
        pool, phase, version = started
        self._change({"type": "undo", "version": version})
        self.phase[pool] = phase

    def books(self):
        """By pool and phase: the windows, those of each line, and their reward. Then the overall two groups."""
        found = {}
        for key, trials in self._trials.items():
            window_ms, reward = self._goals[key]
            counts = [sum(t <= at < t + window_ms for at in self._outcomes[who]) for who, (t, _) in trials.items()]
            total = sum(map(bool, counts)) if reward == "any" else sum(counts)
            found[key] = len(trials), dict(Counter(line for _, line in trials.values())), total
        held = sum(self._overall.values())
        return found | {"overall": (len(self._overall) - held, held)}

    def _start(self, pool, action, goal=None):
        """Returns what `undo` takes."""
        was, version = self.phase[pool], self._change(action)
        self.phase[pool] = self._last_phase[pool] = self._last_phase[pool] + 1
        self._goals[pool, self.phase[pool]] = goal or self._goals[pool, was]
        return pool, was, version


def reported(results):
    """In the shape of `Team.books`."""
    overall = results["overall"] or {}
    return {"overall": (overall.get("observations", 0), overall.get("holdout_observations"))} | {
        (each["pool"], each["phase"]): (
            each["windows"],
            {line["id"]: line["shown"] for line in each["lines"] if line["shown"]},
            round(each["reward"]),
        )
        for each in results["phases"]
        if each["windows"]
    }
