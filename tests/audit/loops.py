"""Closed loops whose truth is known: a moving base rate, weekends, two contexts, a headline and two of four proofs."""

from itertools import combinations

import numpy as np

from stream_app.times import DAY

START = 1_772_409_600_000
HEADLINES, PROOFS, DEVICES = ["h1", "h2", "h3"], ["p1", "p2", "p3", "p4"], ["mobile", "desktop"]
POLICIES = {
    "the best page": ["h3", "p1", "p2"],
    "the worst page": ["h1", "p3", "p4"],
    "a headline": ["h1"],
    "by device": lambda trial: ["h2" if trial["context"]["device"] == "mobile" else "h3", "p1", "p3"],
}


def rate(base, day, device, lines):
    effects = {"h2": 1.5 if device == "mobile" else 0.9, "h3": 1.35, "p1": 1.25, "p2": 1.1, "p4": 0.8}
    together = 1.2 if {"h3", "p1"} <= set(lines) else 1
    season = (0.5 + day / 20) * (0.6 if day % 7 > 4 else 1) * (0.6 if device == "mobile" else 1.3)
    return base * season * together * float(np.prod([effects.get(line, 1) for line in lines]))


def _picks(random, shares, count):
    """Systematic sampling in a random order, so two picks' joint chance is far from the product of their shares."""
    order = random.random((count, len(shares))).argsort(axis=1)
    ends, start = shares[order].cumsum(axis=1), random.random((count, 1))
    places = [(ends < start + pick).sum(axis=1).clip(max=len(shares) - 1) for pick in range(round(shares.sum()))]
    return np.sort(np.take_along_axis(order, np.column_stack(places), axis=1))


def closed_loop(seed, base=0.1, days=28, each_day=150, amounts=0.0):
    """Thompson sampling by device, with a tenth of the traffic uniform. Returns the trials."""
    random, trials, lines = np.random.default_rng(seed), [], HEADLINES + PROOFS
    counts = {device: np.ones((2, len(lines))) for device in DEVICES}
    for day, device in ((day, device) for day in range(days) for device in DEVICES):
        beliefs, shares = random.beta(*counts[device], (200, len(lines))), []
        for slot, pick in ((beliefs[:, :3], 1), (beliefs[:, 3:], 2)):
            is_picked = (-slot).argsort(axis=1).argsort(axis=1) < pick
            shares.append(0.9 * is_picked.mean(axis=0) + 0.1 * pick / slot.shape[1])
        pages = np.hstack([_picks(random, shares[0], each_day), 3 + _picks(random, shares[1], each_day)])
        rates = {
            (headline, *proofs): rate(base, day, device, [lines[at] for at in (headline, *proofs)])
            for headline in range(3)
            for proofs in combinations(range(3, 7), 2)
        }
        converts = random.random(each_day) < [rates[tuple(page)] for page in pages.tolist()]
        np.add.at(counts[device], (1 - converts[:, None], pages), 1)
        rewards = converts * random.lognormal(-(amounts**2) / 2, amounts, each_day)
        times = START + day * DAY + random.integers(DAY, size=each_day)
        columns = times, np.array(lines)[pages], np.concatenate(shares)[pages], rewards
        trials += [
            {"time": time, "lines": page, "propensities": chances, "context": {"device": device}, "reward": reward}
            for time, page, chances, reward in zip(*(column.tolist() for column in columns), strict=True)
        ]
    return trials


def truth(trials, policy, base):
    """A slot that the policy does not name stays as it was drawn."""
    counts = {}
    for trial in trials:
        page = policy(trial) if callable(policy) else policy
        named = {line[0] for line in page}
        page = (*page, *(line for line in trial["lines"] if line[0] not in named))
        case = (trial["time"] - START) // DAY, trial["context"]["device"], page
        counts[case] = counts.get(case, 0) + 1
    return sum(count * rate(base, *case) for case, count in counts.items()) / len(trials)
