"""`<prefix>.settings`: every generation of the rules. Workers with unlike files all run the latest."""

from collections.abc import Callable

from stream_app.errors import InputError, StateError
from stream_app.kafka.cluster import Cluster, Partition
from stream_app.kafka.connection import REQUEST_SECONDS
from stream_app.kafka.reading import catch_up
from stream_app.kafka.snapshots import read_snapshots
from stream_app.kafka.writing import Writer
from stream_app.runners.kafka.broker_time import BrokerTime
from stream_app.runners.kafka.layout import START_AGAIN
from stream_app.settings.load import Settings
from stream_app.stages import wire
from stream_app.stages.generations import Generation, Weights, reset_generation


class SettingsLog:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.partition = Partition(cluster.kafka.topic("settings"), 0)
        self._position = {self.partition: 0}
        self.latest: Generation | None = None

    async def catch_up(self) -> list[Generation]:
        """Returns the generations that are new. Of two records with one number, the first counts."""
        new = []
        async for _, record in catch_up(self._cluster, self._position):
            generation = wire.decode(record.value or b"", Generation, f"a record of {self.partition.topic}")
            expected = self.latest.number + 1 if self.latest else generation.number
            if generation.number > expected:
                raise StateError(f"records were removed from {self.partition.topic}; {START_AGAIN}")
            if generation.number == expected:
                self.latest = generation
                new.append(generation)
        return new

    async def publish(self, writer: Writer, propose: Callable[[Generation | None, Weights], Generation]) -> Generation:
        """Logs the generation that `propose` makes of the latest, and asks again if another writer came first."""
        await self.catch_up()
        while True:
            records = await read_snapshots(self._cluster)
            proposal = propose(self.latest, {each["pool"]: each for each in records if each["kind"] == "weights"})
            if proposal is self.latest:
                return proposal
            await writer.store(self.partition, wire.encode(proposal))
            if proposal in await self.catch_up():
                return proposal


async def reset_pool(settings: Settings, pool: str) -> Generation:
    kafka = settings.kafka
    async with Cluster(kafka) as cluster, Writer(kafka, REQUEST_SECONDS) as writer:
        log, time = SettingsLog(cluster), BrokerTime(kafka, writer)
        if not await log.catch_up():
            raise InputError(f"no worker has run under the prefix {kafka.prefix!r}, so there is no pool to reset")
        now = await time.ask()

        def propose(latest: Generation | None, weights: Weights) -> Generation:
            return reset_generation(latest, pool, settings.rules, weights, now)  # type: ignore[arg-type]

        return await log.publish(writer, propose)
