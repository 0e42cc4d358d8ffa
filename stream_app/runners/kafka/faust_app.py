"""Faust, cut down to a consumer group whose members are agents. No other module imports it.

Some of what this uses is undocumented, which is why Faust is pinned. Before moving the pin, run
`tests/kafka/test_internals.py`: it states what each piece is relied on to do.
"""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import faust
from aiokafka.errors import KafkaError
from faust.app.base import BootStrategy
from faust.auth import OAuthCredentials
from faust.types import TP, StreamT
from mode.threads import ServiceThread, WorkerThread

from stream_app.kafka.cluster import Partition
from stream_app.kafka.connection import REQUEST_SECONDS, tls_context
from stream_app.kafka.tokens import tokens_for
from stream_app.settings.kafka import KafkaSettings

QUEUED_RECORDS = 32
_SEEK_SECONDS = 5


class Received(NamedTuple):
    partition: int
    offset: int
    value: bytes


class _WithoutProducer(BootStrategy):
    enable_kafka_producer = False
    enable_sensors = False


class _Daemon(WorkerThread):
    """Faust's consumer thread. If a stop did not reach it in time, the process would otherwise never exit."""

    def start(self) -> None:
        self.daemon = True
        super().start()


ServiceThread.Worker = _Daemon


class FaustApp(faust.App):
    # A service logs under its class's module, so Faust's chatter would otherwise count as ours.
    logger = logging.getLogger("faust")
    BootStrategy = _WithoutProducer

    def __init__(self, kafka: KafkaSettings) -> None:
        session = kafka.session_timeout / 1_000
        super().__init__(
            kafka.topic("stages"),
            broker=[f"aiokafka://{server}" for server in kafka.servers],
            broker_credentials=_credentials(kafka),
            broker_client_id="stream-app",
            broker_session_timeout=session,
            broker_heartbeat_interval=kafka.heartbeat_ms / 1_000,
            broker_rebalance_timeout=session,
            broker_request_timeout=session + REQUEST_SECONDS,
            broker_commit_interval=3_600,
            broker_max_poll_records=QUEUED_RECORDS,
            stream_buffer_maxsize=QUEUED_RECORDS,
            stream_wait_empty=False,
            key_serializer="raw",
            value_serializer="raw",
            # There are no tables, but at 0 Faust would deal all shards anew at each rebalance.
            table_standby_replicas=1,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
            env={},
        )

    async def on_first_start(self) -> None:
        """In place of making a data folder, for which we have no use."""

    def read(self, topic: str, consume: Callable[[AsyncIterator[Received]], Awaitable[None]]) -> None:
        """Declares an agent. It acknowledges nothing, since seeking back would jam Faust's commits."""

        async def agent(stream: StreamT[bytes]) -> None:
            messages = (event.message async for event in stream.events())
            await consume(Received(each.partition, each.offset, each.value or b"") async for each in messages)

        self.agent(self.topic(topic, acks=False), name=topic)(agent)

    def at_rebalance(
        self, assign: Callable[[set[Partition], int], None], before_reading: Callable[[], Awaitable[None]]
    ) -> None:
        """`assign` gets this member's partitions and the group's generation. Records wait for `before_reading`."""

        async def on_assigned(*sender_and_partitions: Any, **_: Any) -> None:
            assign({Partition(*each) for each in sender_and_partitions[1]}, self.consumer_generation_id)

        async def on_complete(*sender: Any, **_: Any) -> None:
            await before_reading()

        self.on_partitions_assigned.connect(on_assigned)
        self.on_rebalance_complete.connect(on_complete)

    async def seek(self, positions: Mapping[Partition, int]) -> None:
        """It gives up in silence if a rebalance has begun. Faust's plain `seek` would livelock."""
        with suppress(KafkaError, TimeoutError):
            async with asyncio.timeout(_SEEK_SECONDS):
                await self.consumer.seek_wait({TP(*partition): offset for partition, offset in positions.items()})

    async def leave(self) -> None:
        """Tells the group, so that the others need not wait for the session to time out."""
        # With the broker away, Faust's thread ends in a traceback that would bury the real cause.
        threading.excepthook = lambda failure: self.logger.error("On stopping: %r", failure.exc_value)
        await asyncio.wait([asyncio.create_task(self.stop())], timeout=1)


def _credentials(kafka: KafkaSettings) -> Any:
    context = tls_context(kafka)
    if tokens := tokens_for(kafka):
        return OAuthCredentials(oauth_cb=tokens, ssl_context=context)
    if kafka.password:
        return faust.SASLCredentials(
            username=kafka.username,
            password=kafka.password.reveal(),
            mechanism=kafka.mechanism,
            ssl_context=context,
        )
    return context and faust.SSLCredentials(context)
