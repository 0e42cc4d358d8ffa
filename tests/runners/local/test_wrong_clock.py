"""While the machine's clock is wrong, events from senders whose clocks are right keep their times and their worth."""

import asyncio
import json
from functools import partial
from types import SimpleNamespace

import pytest

from stream_app.runners.local import engine
from stream_app.runners.local.clock import Clock
from stream_app.runners.local.journal import Posted
from stream_app.times import DAY, HOUR, now_ms, steady_ms
from stream_app.web.reception import Post, Reception, SentAt
from tests.runners.local.test_folder import Run


@pytest.mark.parametrize(("error", "hours"), [(365 * DAY, 1), (-30 * DAY, 48)])
def test_no_event_is_redated_rejected_or_held_up(tmp_path, monkeypatch, error, hours):
    async def accept(records, format):
        return run.journal.accept([Posted(records, format)], run.clock)[0]

    def post(*events):
        body = json.dumps([{"time": run.time, **event} for event in events]).encode()
        trusted_time = partial(engine.Engine.trusted_time, SimpleNamespace(_clock=run.clock))
        reception = Reception(SimpleNamespace(accept=accept, trusted_time=trusted_time))
        return asyncio.run(reception.receive(Post([body], "native", SentAt(run.time, steady_ms()), None)))

    page, wrong_by = {"type": "impression", "pool": "p", "lines": ["a"]}, 0
    with Run(tmp_path, now_ms()) as run:
        run.clock = Clock(0, 0, lambda: run.time + wrong_by, lambda: run.time)
        monkeypatch.setattr(engine, "now_ms", lambda: run.time + wrong_by)
        post(page | {"visitor": "before"})
        run.tick(HOUR)
        wrong_by = error
        run.tick(hours * HOUR - 1)
        # A stranger's outcome is let go unmatched, after which impressions that seem late are left out.
        stranger = {"type": "outcome", "visitor": "stranger"}
        assert post({"type": "outcome", "visitor": "before"}, page | {"visitor": "during"}, stranger)["rejected"] == 0
        wrong_by = 0
        run.tick(HOUR)
        post({"type": "outcome", "visitor": "during"}, stranger)
        for _ in range(4):
            run.tick(5 * DAY)
        weights = run.state.stages.snapshot("p", "weights")
        assert (weights["observations"], weights["mean_reward"], run.state.stages.account()["pending"]) == (2, 1, 0)
