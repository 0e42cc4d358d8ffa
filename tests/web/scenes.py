"""Services in a known state, made by feeding the real stages."""

import random
from dataclasses import replace

from stream_app import Pipeline
from stream_app.changes.history import History
from stream_app.changes.holdings import Holdings
from stream_app.changes.proposal import Change, Patch
from stream_app.client import Sampler
from stream_app.settings.load import load_settings
from stream_app.stages.generations import first_generation
from stream_app.stages.intake.stage import Intake
from stream_app.times import DAY, MINUTE, parse_time
from stream_app.web.board import Board
from stream_app.web.overview import Overview
from stream_app.web.service import Health

START = parse_time("2026-03-01")
LANDING = {
    "window": "7d",
    "reward": "any",
    "holdout": 0.1,
    "context": {"device": ["mobile", "desktop"]},
    "slots": {"headline": {"lines": ["h1", "h2", "h3"]}, "button": {"lines": ["b1", "b2"]}},
    "lines": {"h1": {"text": "Reports without the wait"}, "h2": {"text": "Ship on Friday"}},
}


class Scene:
    """A `Service` whose clock the test moves."""

    def __init__(self, settings=None, shards=2):
        settings = {"pools": {"landing": LANDING}} if settings is None else settings
        self.rules, self.board = load_settings(settings).rules, Board()
        self.now, self.trouble, self._steady_ms = START, {}, 0
        self._pipeline, self._random, self._visitors = Pipeline(settings, shards=shards), random.Random(0), 0
        self._shards = shards
        self.history = History([first_generation(self.rules, self.now)])
        self.wait(0)

    async def record(self, act):
        """It keeps no trail."""

    def health(self):
        return replace(Health(now=self.now, clock=self.now), **self.trouble)

    @property
    def overview(self):
        return Overview.of(self.rules, self.health(), self.board, self.history.entries())

    def feed(self, events, then_wait=0):
        self._pipeline.feed({"time": self.now, **event} for event in events)
        return self.wait(then_wait)

    def wait(self, ms):
        self.now += ms
        self._pipeline.advance(self.now)
        # The clock that paces reports leaps, so that none is held back.
        self._steady_ms += DAY
        board = self.board.copy()
        for report in self._pipeline.stages.reports(self._steady_ms, everything=True):
            board.post(report)
        self.board = board
        return self

    def days(self, days, visitors=1_000, holdout=0.1, outcome=lambda event: event):
        """h2 is the best headline, and pages outside the holdout favour it. `outcome` may change or drop each."""
        for _ in range(days):
            visits = [self._visit(holdout) for _ in range(visitors)]
            self.wait(DAY - 40 * MINUTE).feed((impression for impression, _ in visits), then_wait=30 * MINUTE)
            outcomes = ({"type": "outcome", "visitor": each["visitor"]} for each, converts in visits if converts)
            self.feed(filter(None, map(outcome, outcomes)), then_wait=10 * MINUTE)
        return self

    def drawn(self, days, visitors, story):
        """The sampler draws each page, and `story(lines, device, random)` gives the events that follow."""
        for _ in range(days):
            sampler, events = Sampler(self._pipeline.snapshot("landing")), []
            for _ in range(visitors):
                self._visitors += 1
                device = self._random.choice(["mobile", "desktop"])
                page = sampler.draw(f"v{self._visitors}", {"device": device})
                events.append(page.impression() | {"time": self.now})
                events += ({"visitor": page.visitor, **each} for each in story(page.lines, device, self._random))
            self.feed(events, then_wait=DAY)
        return self

    def change(self, pool, note=""):
        """Patches the settings of the pool `landing`."""
        change = Change(Patch({"pools": {"landing": pool}}), note=note)
        decision = self.history.decide(change, Holdings.of(self.board), self.now)
        self.history.add(decision.generation)
        self.rules = decision.rules
        self._pipeline._generation = decision.generation
        self._pipeline._intake = Intake(decision.generation, self._shards)
        self._pipeline.stages.configure(decision.generation)
        return self.wait(MINUTE)

    def _visit(self, holdout):
        draw = self._random
        self._visitors += 1
        held_out = draw.random() < holdout
        headline = draw.choices(["h1", "h2", "h3"], [1, 1 if held_out else 6, 1])[0]
        device = draw.choice(["mobile", "desktop"])
        impression = {"type": "impression", "pool": "landing", "visitor": self._visitors, "holdout": held_out}
        impression |= {"lines": [headline, draw.choice(["b1", "b2"])], "context": {"device": device}}
        return impression, draw.random() < 0.1 + 0.15 * (headline == "h2") + 0.1 * (device == "desktop")


def impressions(count, pool="landing", lines=("h1", "b1"), **fields):
    return [{"type": "impression", "pool": pool, "visitor": f"v{at}", "lines": lines, **fields} for at in range(count)]
