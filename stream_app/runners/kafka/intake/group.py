"""Intake's consumer group. It shares out the source partitions and keeps their offsets, but does not fetch."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Self

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition, errors

from stream_app.kafka.cluster import Partition
from stream_app.kafka.connection import REQUEST_SECONDS, BrokerError, client_options, why_no_connection
from stream_app.settings.kafka import KafkaSettings

_COMMIT_SECONDS = 5


class Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, kafka: KafkaSettings, group: str) -> None:
        self._kafka, self._group = kafka, group
        self._topics: set[str] = set()
        self.assigned: set[Partition] = set()
        self.assignments = 0
        """How many there have been, empty ones too."""
        self.in_hand = asyncio.Lock()
        """Held from a fetch until its offsets are committed."""

    async def __aenter__(self) -> Self:
        timeout_ms = int(self._kafka.session_timeout)
        self._consumer = AIOKafkaConsumer(
            **client_options(self._kafka) | {"request_timeout_ms": timeout_ms + REQUEST_SECONDS * 1_000},
            group_id=self._group,
            enable_auto_commit=False,
            session_timeout_ms=timeout_ms,
            heartbeat_interval_ms=self._kafka.heartbeat_ms,
            metadata_max_age_ms=3_000,  # How soon a new topic or partition is noticed.
            consumer_timeout_ms=10_000,
        )
        try:
            await self._consumer.start()
        except errors.KafkaError:
            await self._consumer.stop()
            raise await why_no_connection(self._kafka) from None
        return self

    async def __aexit__(self, *error: object) -> None:
        """Leaves the group, so that the others need not wait for the session to time out."""
        await asyncio.wait([asyncio.create_task(self._consumer.stop())], timeout=1)

    def subscribe(self, topics: Iterable[str]) -> None:
        if (wanted := set(topics)) != self._topics:
            self._topics = wanted
            self._consumer.subscribe(wanted, listener=self)

    async def stay(self) -> None:
        """Polls, to no records: that keeps the membership, and is how the group's errors come out."""
        while True:
            try:
                await self._consumer.getmany(timeout_ms=10_000)
            except errors.InvalidSessionTimeoutError:
                raise BrokerError(
                    f"Kafka refused a kafka.session_timeout of {self._kafka.session_timeout / 1_000:g} s; "
                    "keep it between the brokers' group.min.session.timeout.ms and group.max.session.timeout.ms"
                ) from None
            except errors.KafkaError as error:
                if not error.retriable:
                    raise BrokerError(f"Kafka refused us the group {self._group}: {error}") from None
            await asyncio.sleep(0.1)

    async def commit(self, offsets: Mapping[Partition, tuple[int, str]]) -> bool:
        """False if the group is changing. Records that are read twice for that reason are dropped by the marks."""
        ours = {
            TopicPartition(*at): OffsetAndMetadata(*offset) for at, offset in offsets.items() if at in self.assigned
        }
        if not ours:
            return False
        try:
            async with asyncio.timeout(_COMMIT_SECONDS):
                await self._consumer.commit(ours)
        except (errors.GroupAuthorizationFailedError, errors.TopicAuthorizationFailedError) as error:
            raise BrokerError(f"Kafka refused the offsets of the group {self._group}: {error}") from None
        except (errors.KafkaError, TimeoutError):
            return False
        return len(ours) == len(offsets)

    async def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        """Waits a little for what is in hand, which the next owner would otherwise read again."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._kafka.session_timeout / 1_000 / 4), self.in_hand:
                pass
        self.on_partitions_assigned(())

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        self.assigned = {Partition(*each) for each in assigned}
        self.assignments += 1
