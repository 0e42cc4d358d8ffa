"""The broker's time, so that a worker's wrong clock does no harm."""

from stream_app.kafka.cluster import Partition
from stream_app.kafka.connection import BrokerError
from stream_app.kafka.writing import Writer
from stream_app.settings.kafka import KafkaSettings
from stream_app.times import now_ms, steady_ms


class BrokerTime:
    def __init__(self, kafka: KafkaSettings, writer: Writer) -> None:
        self._partition, self._writer = Partition(kafka.topic("clock"), 0), writer
        self._ahead_of_steady = now_ms() - steady_ms()
        # Kafka 4 refuses a record that is stamped over an hour ahead.
        writer.timestamp = self.now

    async def ask(self) -> int:
        """A moment that has passed on the broker: its stamp on a record written for the purpose."""
        _, stamp = await self._writer.store(self._partition, b"")
        if stamp < 0:
            raise BrokerError(f"the topic {self._partition.topic} needs message.timestamp.type=LogAppendTime")
        self._ahead_of_steady = stamp - steady_ms()
        return stamp

    def now(self) -> int:
        """Reckoned from the last answer."""
        return steady_ms() + self._ahead_of_steady
