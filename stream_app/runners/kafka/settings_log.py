"""`<prefix>.settings`: every generation of the rules. All workers run the latest, whatever their files say."""

import asyncio
from contextlib import AsyncExitStack

import msgspec

from stream_app.changes.history import History
from stream_app.changes.holdings import Holdings
from stream_app.changes.proposal import Change, Outcome
from stream_app.changes.trail import Act
from stream_app.errors import InputError, StateError
from stream_app.kafka.cluster import Cluster, Partition
from stream_app.kafka.connection import REQUEST_SECONDS
from stream_app.kafka.reading import catch_up
from stream_app.kafka.writing import Writer
from stream_app.runners.kafka.broker_time import BrokerTime
from stream_app.runners.kafka.intake.gap import find_gap
from stream_app.runners.kafka.layout import START_AGAIN, log_topic, refuse_own_topics
from stream_app.runners.kafka.reports import Reports
from stream_app.runners.kafka.trail import record_act
from stream_app.settings.kafka import KafkaSettings
from stream_app.stages.generations import Generation
from stream_app.stages.messages import BOOKKEEPER, Forget, to_conductor
from stream_app.stages.shard import encode_delivery
from stream_app.stages.storage import wire


class SettingsLog:
    def __init__(self, cluster: Cluster, writer: Writer, time: BrokerTime, reports: Reports) -> None:
        self.cluster, self._writer, self._time, self._reports = cluster, writer, time, reports
        self._partition = Partition(cluster.kafka.topic("settings"), 0)
        self._position = {self._partition: 0}
        self._reading = asyncio.Lock()
        self.history = History()
        self._offsets: dict[int, int] = {}
        """Of the generations in the history, by number."""
        self._trimmed_to = 0

    async def catch_up(self) -> None:
        """Of two records with one number, the first counts."""
        history, topic = self.history, self._partition.topic
        async with self._reading:
            async for _, record in catch_up(self.cluster, self._position):
                generation = wire.decode(record.value or b"", Generation, f"a record of {topic}")
                if history.version and generation.number > history.version + 1:
                    raise StateError(f"records were removed from {topic}; {START_AGAIN}")
                if generation.number > history.version:
                    history.add(generation)
                    self._offsets[generation.number] = record.offset
            self._offsets = {each.number: self._offsets[each.number] for each in history.generations}

    async def drop_old_generations(self) -> None:
        """Those that have left the history, and those that were stored with the raw ids of `ignore_users`."""
        history = self.history
        if generation := history.restated(self._time.now()):
            await self._writer.store(self._partition, wire.encode(generation))
            await self.catch_up()
        async with self._reading:
            while history.lapsed:
                await record_act(self.cluster, Act.change(history.lapsed[0]))
                history.lapsed.popleft()
            first = min((offset for number, offset in self._offsets.items() if number > history.raw_up_to), default=0)
        if first > self._trimmed_to:
            await self.cluster.trim({self._partition: first})
            self._trimmed_to = first

    async def forget(self, people: Forget) -> None:
        """Erasures enter the stages where generations do, but are kept in no history."""
        conductor = Partition(log_topic(self.cluster.kafka, BOOKKEEPER), 0)
        for piece in people.pieces():
            await self._writer.store(conductor, encode_delivery(to_conductor(piece)))

    async def propose(self, change: Change, accept_loss: bool = False) -> Outcome:
        """Decides again if another writer came first."""
        await self.catch_up()
        while True:
            history = History(self.history.generations)
            await self._reports.catch_up(self.cluster)
            sources = history.latest.rules.sources if history.version else ()
            topics = await self.cluster.topics(source.topic for source in sources)
            board, now = self._reports.board.copy(), await self._time.ask()
            holdings = await asyncio.to_thread(Holdings.of, board, topics)
            generation, rules, outcome = await asyncio.to_thread(history.decide, change, holdings, now)
            refuse_own_topics(self.cluster.kafka, rules.sources)
            if not generation:
                return outcome
            # No window closes while a source is missing, so one that was misspelt is still in time to be looked at.
            is_in_time = generation.gap and not self._reports.clock.clock if history.version else not accept_loss
            if is_in_time and tuple(rules.sources) != tuple(sources):
                generation = msgspec.structs.replace(generation, gap=await find_gap(self.cluster, rules, now))
            await self._writer.store(self._partition, wire.encode(generation))
            await self.catch_up()
            if generation in self.history.generations:
                return outcome


async def open_settings_log(kafka: KafkaSettings, stack: AsyncExitStack) -> SettingsLog:
    """For a command, whether or not any worker is running. `stack` closes the connections."""
    cluster = await stack.enter_async_context(Cluster(kafka))
    writer = await stack.enter_async_context(Writer(kafka, REQUEST_SECONDS))
    log = SettingsLog(cluster, writer, BrokerTime(kafka, writer), Reports())
    await log.catch_up()
    if not log.history.version:
        raise InputError(f"no worker has run under the prefix {kafka.prefix!r}; check kafka.prefix, or start one")
    return log
