from stream_app import Pipeline
from stream_app.client import Sampler
from stream_app.simulation.crowd import Crowd
from stream_app.simulation.site import POOL, WINDOW_DAYS, settings
from stream_app.times import DAY
from tests.model.traffic import START, assert_same


def test_a_live_run_and_its_history_on_other_shards_give_the_same_early_figures():
    live, crowd, history = Pipeline(settings()), Crowd(WINDOW_DAYS * DAY, seed=1), []
    for now in range(START, START + 20 * DAY, 2 * DAY):
        crowd.invite(400, now, end := now + 2 * DAY)
        live.advance(end)
        history += (events := list(crowd.events(Sampler(live.snapshot(POOL)), end)))
        live.feed(events)
    replayed = Pipeline(settings(), shards=3)
    replayed.feed(reversed(history))
    for each in (live, replayed):
        each.advance(end)
    one, other = (each.snapshot(POOL) for each in (live, replayed))
    assert one["observations"] and one["settling"] and one["early"]["open"]
    for key in ("early", "lines", "segments", "running"):
        assert_same(one[key], other[key], 1e-6)
