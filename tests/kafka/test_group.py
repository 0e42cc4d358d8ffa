import asyncio

from stream_app.kafka.cluster import Cluster, Partition
from stream_app.runners.kafka.intake.group import Membership
from stream_app.settings.kafka import KafkaSettings
from stream_app.settings.section import Duration
from tests.kafka.broker import unique


def test_a_worker_commits_what_it_has_in_hand_before_it_gives_up_partitions(broker):
    name = unique("group")
    broker.create_topic(name, 2)
    kafka = KafkaSettings(bootstrap=broker.bootstrap, session_timeout=Duration(240_000))
    offsets = {Partition(name, at): (7, "note") for at in range(2)}

    class Watched(Membership):
        is_asked = False

        async def on_partitions_revoked(self, revoked):
            self.is_asked = bool(revoked)
            await super().on_partitions_revoked(revoked)

    async def until(condition):
        while not condition():
            await asyncio.sleep(0.02)

    async def scenario():
        async with Watched(kafka, name) as first, Membership(kafka, name) as second, Cluster(kafka) as cluster:
            first.subscribe([name])
            await until(lambda: len(first.assigned) == 2)
            async with first.in_hand:
                second.subscribe([name])
                await until(lambda: first.is_asked)
                assert await first.commit(offsets)
            await until(lambda: len(first.assigned) == len(second.assigned) == 1)
            assert await cluster.committed(name) == offsets

    asyncio.run(asyncio.wait_for(scenario(), 150))
