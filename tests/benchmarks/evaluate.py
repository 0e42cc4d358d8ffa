"""How often `evaluate`'s interval covers the truth: `python -m tests.benchmarks.evaluate [RATE [SEEDS [AMOUNTS]]]`.

Each loop is the real `Pipeline` and `Sampler`, for four weeks of 300 visitors a day. A refusal counts as a miss.
"""

import sys

import numpy as np

from stream_app import Pipeline, StreamAppError, evaluate
from stream_app.client import Sampler
from stream_app.times import DAY, parse_time
from tests.audit.loops import DEVICES, HEADLINES, POLICIES, PROOFS, START, rate, truth

SLOTS = {"headline": {"lines": HEADLINES}, "proof": {"lines": PROOFS, "pick": 2}}
POOL = {"slots": SLOTS, "context": {"device": DEVICES}, "window": "1d", "grace": "0s"}


def real_loop(seed, base, amounts, days=28, each_day=300):
    random, trials = np.random.default_rng(seed), []
    pipeline = Pipeline({"pools": {"landing": POOL}}, on_observation=trials.append)
    for day in range(days):
        sampler, events = Sampler(pipeline.snapshot("landing")), []
        for at in range(each_day):
            time, device = START + day * DAY + at * DAY // each_day, DEVICES[random.integers(2)]
            page = sampler.draw(visitor := f"{seed}-{day}-{at}", {"device": device})
            events.append(page.impression(time))
            if random.random() < rate(base, day, device, page.lines):
                value = random.lognormal(-(amounts**2) / 2, amounts)
                events.append({"type": "outcome", "time": time + 1, "visitor": visitor, "value": value})
        pipeline.feed(events)
        pipeline.advance(START + (day + 1) * DAY)
    pipeline.advance(START + (days + 3) * DAY)
    return [trial | {"time": parse_time(trial["time"])} for trial in trials]


def main(base=0.1, seeds=100, amounts=0.0):
    found = {name: [] for name in POLICIES}
    for seed in range(int(seeds)):
        trials = real_loop(seed, base, amounts)
        for name, policy in POLICIES.items():
            try:
                found[name].append(np.divide(evaluate(trials, policy).interval, truth(trials, policy, base)))
            except StreamAppError as error:
                print(seed, name, error)
    for name, intervals in found.items():
        low, high = np.transpose(intervals)
        covered = int(((low <= 1) & (high >= 1)).sum())
        print(f"{name}: covers {covered} of {seeds:.0f}; its median width is {np.median(high - low):.0%} of the truth")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
