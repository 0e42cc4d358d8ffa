"""The broker's time, so that a worker's wrong clock does no harm."""

import logging

from stream_app.kafka.cluster import Partition
from stream_app.kafka.connection import BrokerError
from stream_app.kafka.writing import Writer
from stream_app.settings.kafka import KafkaSettings
from stream_app.times import HOUR, format_time, now_ms, steady_ms

log = logging.getLogger(__name__)

_LEAP = HOUR


class BrokerTime:
    def __init__(self, kafka: KafkaSettings, writer: Writer) -> None:
        self._partition, self._writer = Partition(kafka.topic("clock"), 0), writer
        self._ahead_of_steady = now_ms() - steady_ms()
        self._has_asked = self.is_doubted = False
        # Kafka 4 refuses a record that is stamped over an hour ahead.
        writer.timestamp = self.now

    async def ask(self, since: int = 0) -> int:
        """A moment that has passed on the broker: its stamp on a record written for the purpose.

        A leap of its clock would close every window as a zero, so one is believed only if our own clock agrees.
        `since` is a moment known to have passed, for a process that has not asked before.
        """
        _, stamp = await self._writer.store(self._partition, b"")
        if stamp < 0:
            raise BrokerError(f"the topic {self._partition.topic} needs message.timestamp.type=LogAppendTime")
        last, ours = self.now() if self._has_asked else since, now_ms()
        was_doubted, self.is_doubted = self.is_doubted, bool(last) and stamp > max(last, ours) + _LEAP
        if self.is_doubted and not was_doubted:
            log.error("Kafka's clock has leapt to %s. Time goes on from ours until the two agree", format_time(stamp))
        if not self.is_doubted:
            self._ahead_of_steady = stamp - steady_ms()
        self._has_asked = True
        return self.now() if self.is_doubted else stamp

    def now(self) -> int:
        """Reckoned from the last answer."""
        return steady_ms() + self._ahead_of_steady
