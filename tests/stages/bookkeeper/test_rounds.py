"""When the conductor starts a round."""

import pytest

from stream_app.settings.load import load_settings
from stream_app.stages.generations import first_generation
from stream_app.stages.messages import Done, Outlook, Step, Watermark
from stream_app.stages.rounds import Conductor
from stream_app.times import DAY, HOUR, SECOND

GENERATION = first_generation(load_settings({}).rules, 0)
T0 = 20_000 * DAY


def tell(conductor, message):
    """The steps that it then orders."""
    outputs = list(conductor.hear(message, GENERATION, 1))
    outputs += () if conductor.round else conductor.start(GENERATION, 1, {})
    return [output.message for output in outputs if isinstance(output.message, Step)]


def after_a_round(outlook, meanwhile=()):
    conductor = Conductor()
    tell(conductor, Watermark(T0, 1))
    for watermark in meanwhile:
        tell(conductor, watermark)
    while conductor.round and conductor.round.step.clock == T0:
        tell(conductor, Done({}, outlook if conductor.round.step.name == "visitor" else Outlook()))
    return conductor


@pytest.mark.parametrize(
    ("outlook", "news", "seconds"),
    [
        (Outlook(impressions=100), {"has_news": True}, 5),
        (Outlook(impressions=10_000_000), {"has_news": True}, 1_000),
        (Outlook(impressions=1_000_000_000), {"has_news": True}, 3_600),
        (Outlook(impressions=10_000_000), {"has_news": True, "backdated": 20_000}, 20),
        (Outlook(impressions=10_000_000, bulk_alarm=T0 + 60 * SECOND, alarm=T0 + 1), {}, 60),
        (Outlook(impressions=100, alarm=T0 + 90 * SECOND), {}, 90),
        (Outlook(impressions=100), {}, 3_600),
    ],
    ids=["small", "large", "huge", "history", "much is due", "one is due", "nothing happens"],
)
def test_the_pause_before_the_next_round(outlook, news, seconds):
    conductor = after_a_round(outlook)
    for name, value in news.items():
        setattr(conductor, name, value)
    assert not tell(conductor, Watermark(T0 + seconds * SECOND - 1, 1))
    assert tell(conductor, Watermark(T0 + seconds * SECOND, 1))


@pytest.mark.parametrize(("paces", "follows"), [(["paced"], False), (["now", "paced"], True)])
def test_a_round_follows_another_at_once_only_on_request(paces, follows):
    watermarks = [Watermark(T0 + 2 * HOUR, 1, pace) for pace in paces]
    assert bool(after_a_round(Outlook(impressions=1), watermarks).round) == follows
