"""A site that draws its pages from the pool's own snapshots, and may fail to log some of them."""

import random
from collections import defaultdict
from dataclasses import dataclass, field

from stream_app import Pipeline
from stream_app.client import Sampler
from stream_app.times import DAY, parse_time

START = parse_time("2026-03-01")
SLOTS = {"headline": {"lines": ["h1", "h2", "h3"]}, "proof": {"lines": ["p1", "p2", "p3"], "pick": 2}}


@dataclass
class Site:
    daily: int = 500
    rate: float = 0.1
    lost: float = 0
    """Of the visitors who get h2 and bounce."""
    lost_from: int = 0
    gain: float = 0
    """What h1 adds to the rate on a phone, and h2 on a desktop."""
    lead: float = 0
    """What h2 adds to it everywhere."""
    cached_ms: int = 0
    """A CDN keeps each page for this long."""
    is_messy: bool = False
    """Samplers lag, some visitors may not see h1, slots log themselves, and those who stay come back."""
    pool: dict = field(default_factory=lambda: {"lines": {"h1": {}, "h2": {}}})

    def run(self, seed, days):
        """Yields each day's weights record."""
        rng, self.pipeline = random.Random(seed), Pipeline({"pools": {"landing": {"reward": "any", **self.pool}}})
        samplers, returning = [Sampler(self.pipeline.snapshot("landing"))], defaultdict(list)
        for day in range(days):
            events = []
            for visitor, token in [(f"{seed}-{day}-{at}", None) for at in range(self.daily)] + returning.pop(day, []):
                time, device = START + day * DAY + rng.randrange(DAY - 9), rng.choice(["mobile", "desktop"])
                eligible = ["h2", "h3", "p1", "p2", "p3"] if self.is_messy and rng.random() < 0.3 else None
                sampler = rng.choice(samplers[-5:]) if self.is_messy else samplers[-1]
                drawn_for = f"{seed}-{time // self.cached_ms}" if self.cached_ms else visitor
                page = sampler.draw(drawn_for, {"device": device}, eligible, keep=token, time=time)
                suits = ("h1" if device == "mobile" else "h2") in page.lines
                if rng.random() < self.rate + self.gain * suits + self.lead * ("h2" in page.lines):
                    events.append({"type": "outcome", "time": time + 5, "visitor": visitor})
                    if self.is_messy:
                        returning[day + rng.randint(1, 6)].append((visitor, rng.choice([page.token, None])))
                elif "h2" in page.lines and day >= self.lost_from and rng.random() < self.lost:
                    continue
                if self.is_messy:
                    seen = list(page.slots.values())[: rng.randint(1, 2)]
                    events += [part_of(page, lines, time) for lines in seen]
                else:
                    events.append(page.impression(time) | {"visitor": visitor})
            self.pipeline.feed(events)
            self.pipeline.advance(START + (day + 1) * DAY)
            samplers.append(Sampler(self.pipeline.snapshot("landing")))
            yield samplers[-1].snapshot


def part_of(page, lines, time):
    odds = dict(zip(page.lines, page.propensities, strict=True))
    return page.impression(time) | {"lines": lines, "propensities": [odds[line] for line in lines]}


def messy(**more):
    pool = {"slots": SLOTS, "context": {"device": ["mobile", "desktop"]}, "window": "2d", "revisit": "0s"}
    return Site(**{"rate": 0.2, "gain": 0.4, "is_messy": True, "pool": pool} | more)


def losses(record):
    return [loss for verdict in record["verdicts"] for loss in verdict.get("losses", ())]
