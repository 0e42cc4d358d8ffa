"""One connection to the cluster, for questions about topics, offsets and groups."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self, TypeVar

from aiokafka import errors

from stream_app.kafka.connection import (
    CONNECT_SECONDS,
    REQUEST_SECONDS,
    BrokerError,
    client_options,
    why_no_connection,
)
from stream_app.kafka.internals import (
    AIOKafkaClient,
    DeleteRecordsRequest,
    FindCoordinatorRequest,
    OffsetFetchRequest,
    OffsetRequest,
    Topic,
    TopicsRequest,
)
from stream_app.settings.kafka import KafkaSettings

T = TypeVar("T")
ByTopic = list[tuple[str, list[tuple[int, int]]]]

_LATEST, _EARLIEST = -1, -2
# Not marked retriable by aiokafka, though they pass: a new leader is catching up, or a disk or replica is away.
_PASSING_CODES = {9, 56, 74, 75, 78}


class Partition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}]"


def check(code: int, subject: object) -> None:
    """Raises for an error code in a response."""
    if code in _PASSING_CODES:
        raise errors.LeaderNotAvailableError(str(subject))
    if code:
        raise errors.for_code(code)(str(subject))


class Cluster:
    """Each request is tried again through passing faults, for `patience` seconds."""

    def __init__(self, kafka: KafkaSettings, patience: float = CONNECT_SECONDS) -> None:
        self.kafka = kafka
        self.patience = patience
        self._topics: dict[str, Topic] = {}
        self._coordinators: dict[str, int] = {}

    async def __aenter__(self) -> Self:
        self._client = AIOKafkaClient(**client_options(self.kafka))
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await self._client.bootstrap()
        except (errors.KafkaError, TimeoutError):
            await self._client.close()
            raise await why_no_connection(self.kafka) from None
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._client.close()

    @property
    def brokers(self) -> int:
        return len(self._client.cluster.brokers())

    async def topics(self, names: Iterable[str]) -> dict[str, Topic]:
        """Those that exist, as they are now."""
        wanted = list(names)
        return await self.persist(lambda: self._describe(wanted))

    async def partitions(self, names: Iterable[str]) -> list[Partition]:
        topics = await self.topics(names)
        return [Partition(name, each) for name, topic in topics.items() for each in sorted(topic.leaders)]

    async def starts(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return await self._offsets(dict.fromkeys(partitions, _EARLIEST), committed_only=False)

    async def ends(self, partitions: Iterable[Partition], committed_only: bool = False) -> dict[Partition, int]:
        """High watermarks, or with `committed_only` the start of the first open transaction."""
        return await self._offsets(dict.fromkeys(partitions, _LATEST), committed_only)

    async def committed(self, group: str) -> dict[Partition, tuple[int, str]]:
        """A group's offsets, each with the note that was committed beside it."""

        async def attempt() -> dict[Partition, tuple[int, str]]:
            if group not in self._coordinators:
                response = await self.ask_any(FindCoordinatorRequest(group, 0))
                check(response.error_code, f"the group {group}")
                self._coordinators[group] = response.coordinator_id
            response = await self._send(self._coordinators[group], OffsetFetchRequest(group, None))
            check(response.error_code, f"the group {group}")
            found = {}
            for topic, partitions in response.topics:
                for number, offset, note, code in partitions:
                    check(code, topic)
                    if offset >= 0:
                        found[Partition(topic, number)] = (offset, note)
            return found

        return await self.persist(attempt)

    async def trim(self, before: Mapping[Partition, int]) -> None:
        """Deletes the records below these offsets."""

        async def attempt() -> None:
            answers = await self.ask_leaders(before, lambda each: DeleteRecordsRequest(each, REQUEST_SECONDS * 1_000))
            for partition, (_, code, *_) in answers.items():
                check(code, partition)

        await self.persist(attempt)

    async def ask_any(self, request: Any) -> Any:
        return await self._send(self._client.get_random_node(), request)

    async def ask_controller(self, request: Any) -> Any:
        controller = self._client.cluster.controller
        return await (self._send(controller.nodeId, request) if controller else self.ask_any(request))

    async def ask_leaders(
        self, numbers: Mapping[Partition, int], request_for: Callable[[ByTopic], Any]
    ) -> dict[Partition, list[Any]]:
        """Sends each leader a request about its partitions. Those that no longer exist get no answer."""
        if unknown := {
            topic for topic, at in numbers if topic not in self._topics or at not in self._topics[topic].leaders
        }:
            await self._describe(list(unknown))
        shares: dict[int, dict[str, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
        for (topic, at), number in numbers.items():
            if topic in self._topics and at in self._topics[topic].leaders:
                shares[self._topics[topic].leaders[at]][topic].append((at, number))
        if -1 in shares:
            raise errors.LeaderNotAvailableError(", ".join(shares[-1]))
        asked = [self._send(leader, request_for(list(share.items()))) for leader, share in shares.items()]
        responses = [await asked[0]] if len(asked) == 1 else await asyncio.gather(*asked)
        return {
            Partition(topic, at): answer
            for response in responses
            for topic, answers, *_ in response.topics
            for at, *answer in answers
        }

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        failing_since = None
        while True:
            try:
                return await attempt()
            except errors.KafkaError as error:
                if not error.retriable:
                    hint = "; check this user's ACLs" if "Authorization" in type(error).__name__ else ""
                    raise BrokerError(f"Kafka at {self.kafka.bootstrap} refused a request: {error}{hint}") from None
                failing_since = failing_since or time.monotonic()
                if time.monotonic() - failing_since > self.patience:
                    raise await why_no_connection(
                        self.kafka,
                        f"Kafka at {self.kafka.bootstrap} has not answered for {self.patience:g} s ({error}); "
                        "check that its brokers are up, and reachable at the addresses that they advertise",
                        ((broker.host, broker.port) for broker in self._client.cluster.brokers()),
                    ) from None
            self._topics.clear()
            self._coordinators.clear()
            await asyncio.sleep(0.25)

    async def _send(self, node: int, request: Any) -> Any:
        try:
            return await self._client.send(node, request)
        except (NotImplementedError, errors.IncompatibleBrokerVersion):
            lack = f"takes no {type(request).__name__} in a version that we can send"
            if isinstance(request, TopicsRequest):
                lack = (
                    "does not give topics' ids (version 10 of the Metadata request); "
                    "Kafka does from 2.8 on, but older Redpandas and Azure Event Hubs do not"
                )
            raise BrokerError(f"Kafka at {self.kafka.bootstrap} {lack}") from None

    async def _describe(self, names: list[str]) -> dict[str, Topic]:
        response = await self.ask_any(TopicsRequest(names))
        found = {}
        for code, name, topic_id, _, partitions, *_ in response.topics:
            self._topics.pop(name, None)
            if code != errors.UnknownTopicOrPartitionError.errno:
                check(code, name)
                leaders = {at: leader for _, at, leader, *_ in partitions}
                found[name] = Topic(topic_id.hex(), leaders, min((len(each[4]) for each in partitions), default=0))
        self._topics.update(found)
        return found

    async def _offsets(self, which: Mapping[Partition, int], committed_only: bool) -> dict[Partition, int]:
        async def attempt() -> dict[Partition, int]:
            answers = await self.ask_leaders(which, lambda each: OffsetRequest(-1, int(committed_only), each))
            for partition, (code, *_) in answers.items():
                check(code, partition)
            return {partition: answer[2] for partition, answer in answers.items()}

        return await self.persist(attempt)
