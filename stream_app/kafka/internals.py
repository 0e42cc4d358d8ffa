"""Everything that we use of aiokafka beyond its documented clients. No other module reaches past those.

None of it is promised to stay, which is why aiokafka is pinned. Before moving the pin, run
`tests/kafka/test_internals.py`: it states what each piece is relied on to do.
"""

from collections.abc import Iterable
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple

import aiokafka.client
import aiokafka.conn
import google_crc32c
from aiokafka import AIOKafkaProducer, errors
from aiokafka.abc import AbstractTokenProvider
from aiokafka.client import AIOKafkaClient
from aiokafka.conn import OAuthAuthenticator, collect_hosts, create_conn
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.admin import CreateTopicsRequest, DeleteRecordsRequest, DescribeConfigsRequest
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Schema, TaggedFields
from aiokafka.record import default_records
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.legacy_records import LegacyRecordBatch

__all__ = [
    "ABORT_MARKER",
    "AIOKafkaClient",
    "AbstractTokenProvider",
    "ControlRecord",
    "CreateTopicsRequest",
    "DefaultRecordBatch",
    "DeleteRecordsRequest",
    "DescribeConfigsRequest",
    "FetchRequest",
    "FindCoordinatorRequest",
    "LargeRecords",
    "LegacyRecordBatch",
    "OffsetFetchRequest",
    "OffsetRequest",
    "Topic",
    "TopicsRequest",
    "abandon_unsent",
    "collect_hosts",
    "create_conn",
    "hear_refused_tokens",
    "never_create_topics",
]

_Text = CompactString("utf-8")


def never_create_topics() -> None:
    """For the whole process. aiokafka asks the broker to create any topic that it looks up, so one of ours that was
    deleted, or a misspelt source, would come back empty."""
    aiokafka.client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)


class _Bearer(OAuthAuthenticator):  # type: ignore[misc]
    async def step(self, payload: bytes | None) -> Any:
        return (b"\x01", True) if payload else await super().step(payload)


def hear_refused_tokens() -> None:
    """For the whole process. A broker that refuses a token sends its reason, and fails the sign-in once that is
    acknowledged (RFC 7628, section 3.2.3). aiokafka takes the reason for a welcome, and its next request hangs."""
    aiokafka.conn.OAuthAuthenticator = _Bearer


def abandon_unsent(producer: AIOKafkaProducer) -> None:
    """Fails what the producer has not delivered, which it would otherwise retry for ever."""
    producer._message_accumulator.fail_all(errors.ProducerClosed())


class LargeRecords(BatchBuilder):  # type: ignore[misc]
    """An uncompressed batch that is built in Python, where its checksum can be the processor's instruction. That of
    aiokafka's compiled builder takes seven times as long."""

    def __init__(self, most_bytes: int) -> None:
        super().__init__(most_bytes, 0)
        self._builder = default_records._DefaultRecordBatchBuilderPy(2, 0, False, -1, -1, 0, most_bytes)

    def _set_producer_state(self, *state: int) -> None:
        self._builder.set_producer_state(*state)


default_records.calc_crc32c = lambda data: google_crc32c.value(bytes(data))
# At 64 kB, a connection stops and resumes reading a hundred times for each large response.
aiokafka.conn.READER_LIMIT = 16 << 20


class Topic(NamedTuple):
    id: str
    """Differs when a topic is deleted and created again."""
    leaders: dict[int, int]
    """The broker that leads each partition, or -1."""
    replicas: int
    """Of the partition that has the fewest, whether or not their brokers are up."""


class _Uuid:
    @staticmethod
    def encode(value: bytes) -> bytes:
        return value

    @staticmethod
    def decode(data: BytesIO) -> bytes:
        return data.read(16)


class _Response(Response):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    _BROKER = (("id", Int32), ("host", _Text), ("port", Int32), ("rack", _Text), ("tags", TaggedFields))
    _PARTITION = (
        ("error", Int16),
        ("partition", Int32),
        ("leader", Int32),
        ("leader_epoch", Int32),
        ("replicas", CompactArray(Int32)),
        ("in_sync", CompactArray(Int32)),
        ("offline", CompactArray(Int32)),
        ("tags", TaggedFields),
    )
    _TOPIC = (
        ("error", Int16),
        ("name", _Text),
        ("id", _Uuid),
        ("internal", Boolean),
        ("partitions", CompactArray(*_PARTITION)),
        ("operations", Int32),
        ("tags", TaggedFields),
    )
    SCHEMA = Schema(
        ("throttle_ms", Int32),
        ("brokers", CompactArray(*_BROKER)),
        ("cluster", _Text),
        ("controller", Int32),
        ("topics", CompactArray(*_TOPIC)),
        ("operations", Int32),
        ("tags", TaggedFields),
    )


class _Request(RequestStruct):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    FLEXIBLE_VERSION = True
    RESPONSE_TYPE = _Response
    SCHEMA = Schema(
        ("topics", CompactArray(("id", _Uuid), ("name", _Text), ("tags", TaggedFields))),
        ("create_missing", Boolean),
        ("cluster_operations", Boolean),
        ("topic_operations", Boolean),
        ("tags", TaggedFields),
    )


class TopicsRequest(Request[_Request]):  # type: ignore[misc]
    """Describes topics by name, and never creates one.

    It is version 10 of Kafka's Metadata request: the first with topic ids (KIP-516, Kafka 2.8), which aiokafka lacks.
    """

    API_KEY = 3

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class([(bytes(16), name, {}) for name in self._names], False, False, False, {})
