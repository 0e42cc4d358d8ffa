import asyncio

import pytest

from stream_app.kafka.writing import Stored
from stream_app.runners.kafka.broker_time import BrokerTime
from stream_app.settings.kafka import KafkaSettings
from stream_app.times import DAY, MINUTE, now_ms

YEAR = 365 * DAY


class Stamper:
    ahead = 0

    async def store(self, partition, value):
        return Stored(0, now_ms() + self.ahead)


def asked(since, *aheads):
    """How far ahead of our clock each answer is, in minutes."""
    time = BrokerTime(KafkaSettings(), broker := Stamper())
    answers = []
    for broker.ahead in aheads:
        answers.append(round((asyncio.run(time.ask(since)) - now_ms()) / MINUTE) * MINUTE)
    return answers


@pytest.mark.parametrize(
    ("since", "aheads", "believed"),
    [
        pytest.param(0, [0, YEAR, YEAR, 0], [0, 0, 0, 0], id="a leap under a running worker"),
        pytest.param(-DAY, [YEAR, 0], [0, 0], id="a leap before its start"),
        pytest.param(-YEAR, [0], [0], id="a long stop"),
        pytest.param(YEAR, [YEAR, YEAR], [YEAR, YEAR], id="our own clock is behind"),
    ],
)
def test_the_brokers_clock_is_believed_unless_it_alone_has_leapt(since, aheads, believed):
    assert asked(since and now_ms() + since, *aheads) == believed
