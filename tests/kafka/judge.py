"""Seeded traffic, and what must be learned from it. Nothing here comes from the product."""

import json
import random
from collections import Counter, defaultdict

import numpy as np
import pytest

DAY = 86_400_000
WINDOW = 14 * DAY
LONG_AGO = 1_735_689_600_000  # 2025-01-01
POOLS = ("landing", "pricing", "docs", "signup", "blog")
LINES = tuple("abcdef")
DEVICES = ("mobile", "desktop")
JUNK = (b"", None, b"{", b"\xff\xfe", b'{"type":"outcome","visitor":"x","time":1735689600,"value":NaN}', b"[]")


class Traffic:
    """Visitors from long ago, so each window is due as soon as it has arrived."""

    def __init__(self, seed, pools=POOLS):
        self._rng, self._pools, self._visitors = random.Random(seed), pools, 0
        self.events = []
        self.junk = 0

    def more(self, visitors):
        """Impressions, and the other records, which must reach the broker first."""
        events = self.invent(visitors)
        self.events += events
        junk = self._rng.sample(JUNK, 2)
        self.junk += len(junk)
        impressions, others = encoded(events)
        return impressions, others + junk

    def invent(self, visitors):
        """Events that are not counted as sent."""
        events = [event for _ in range(visitors) for event in self._person()]
        self._rng.shuffle(events)
        return events

    def _person(self):
        """One or two devices. Most outcomes have no id, so only exact delivery keeps them from counting twice."""
        rng, start = self._rng, LONG_AGO + self._rng.randrange(100 * DAY)
        self._visitors += 1
        user = f"raw-user-{self._visitors}"
        visitors = [f"raw-visitor-{self._visitors}-{device}" for device in range(rng.choice((1, 1, 2)))]
        signs_in = rng.random() < 0.4
        for visitor in visitors:
            pool = rng.choice(self._pools)
            for _ in range(rng.choice((1, 1, 1, 2))):
                page = {"lines": rng.sample(LINES, rng.randint(1, 3)), "context": {"device": rng.choice(DEVICES)}}
                yield {
                    "type": "impression",
                    "time": start + rng.randrange(DAY),
                    "pool": pool,
                    "visitor": visitor,
                    **page,
                }
            if signs_in:
                yield {"type": "link", "time": start, "visitor": visitor, "user": user}
        for number in range(rng.choice((0, 0, 1, 3))):
            who = {"user": user} if rng.random() < 0.5 else {"visitor": rng.choice(visitors)}
            outcome = {"type": "outcome", "time": start + rng.randrange(18 * DAY), "value": rng.uniform(0.5, 9), **who}
            yield from [{**outcome, "id": f"{user}-{number}"}] * 2 if rng.random() < 0.2 else [outcome]


def encoded(events):
    records = [(event["type"] == "impression", json.dumps(event).encode()) for event in events]
    return [record for shown, record in records if shown], [record for shown, record in records if not shown]


def observations_of(events, window=WINDOW, reward=sum):
    """By pool: (time, lines, device, reward). It holds where a visitor has at most one user, known from the start."""
    user_of = {event["visitor"]: event["user"] for event in events if event["type"] == "link"}
    impressions, outcomes = defaultdict(list), defaultdict(dict)
    for place, event in enumerate(events):
        if event["type"] == "impression":
            impressions[event["pool"], user_of.get(event["visitor"], event["visitor"])].append(event)
        elif event["type"] == "outcome":
            who = event.get("visitor") or event["user"]
            outcomes[user_of.get(who, who)][event.get("id", place)] = event
    found = defaultdict(list)
    for (pool, person), seen in impressions.items():
        first = min(seen, key=lambda event: (event["time"], sorted(event["lines"])))
        theirs = outcomes[person].values()
        values = [each["value"] for each in theirs if first["time"] <= each["time"] < first["time"] + window]
        found[pool].append((first["time"], tuple(sorted(first["lines"])), first["context"]["device"], reward(values)))
    return dict(found)


def check_pool(weights, agent, observations):
    lines = sorted({line for _, page, _, _ in observations for line in page})
    shown = np.array([[line in page for line in lines] for _, page, _, _ in observations], float)
    rewards = np.array([reward for *_, reward in observations], float)
    published = {line["id"]: line for line in weights["lines"]}
    assert weights["observations"] == len(observations)
    assert {name: line["shown"] for name, line in published.items()} == dict(zip(lines, shown.sum(0), strict=True))
    assert (weights["mean_reward"], weights["sd_reward"]) == pytest.approx((rewards.mean(), rewards.std()), abs=1e-9)
    assert [published[line]["share"] for line in lines] == pytest.approx(shown.mean(0), abs=1e-9)
    if len(lines) > 1 and len(observations) >= 20 * len(
        lines
    ):  # From here on the solve has full rank: it is least squares.
        covariance = np.cov(np.c_[shown, rewards], rowvar=False, bias=True)
        matrix = covariance[:-1, :-1] + np.eye(len(lines)) * 1e-6 * np.trace(covariance[:-1, :-1]) / len(lines)
        expected = np.linalg.solve(matrix, covariance[:-1, -1])
        assert [published[line]["weight"] for line in lines] == pytest.approx(expected, abs=1e-9)
    cells = Counter(
        (line, device, "some" if reward > 0 else "none") for _, page, device, reward in observations for line in page
    )
    assert agent_cells(agent, ("line", "device", "outcome")) == cells


def agent_cells(agent, names):
    variates = {each["name"]: each["values"] for each in agent["variates"]}
    places = np.cumsum(np.array(agent["skips"], int) + 1) - 1
    indexes = dict(zip(variates, np.unravel_index(places, [len(each) for each in variates.values()]), strict=True))
    cells = Counter()
    for row, count in enumerate(agent["counts"]):
        cells[tuple(variates[name][indexes[name][row]] for name in names)] += count
    return +cells


def check_published(records, observations):
    """A batch may be repeated, but only as it was."""
    batches, found = {}, defaultdict(list)
    for record in map(json.loads, records):
        names = record["names"]
        rows = [
            (
                names["pool"][pool],
                (
                    time,
                    tuple(sorted(names["lines"][at] for at in page if at >= 0)),
                    names["context"][context]["device"],
                ),
                reward,
            )
            for pool, time, page, context, reward in zip(
                *(record[name] for name in ("pool", "time", "lines", "context", "reward")), strict=True
            )
        ]
        assert batches.setdefault(record["batch"], rows) == rows
    for pool, page, reward in (row for rows in batches.values() for row in rows):
        found[pool].append((*page, reward))
    assert found.keys() == observations.keys()
    for pool, rows in found.items():
        expected = sorted(observations[pool])
        assert [row[:-1] for row in sorted(rows)] == [row[:-1] for row in expected]
        assert [row[-1] for row in sorted(rows)] == pytest.approx([row[-1] for row in expected], abs=1e-9)
