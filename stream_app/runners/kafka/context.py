"""What the parts of a running worker share."""

from dataclasses import dataclass
from pathlib import Path

from stream_app.kafka.cluster import Cluster
from stream_app.runners.kafka.broker_time import BrokerTime
from stream_app.runners.kafka.outbox import Outbox
from stream_app.runners.kafka.reports import Reports
from stream_app.runners.kafka.settings_log import SettingsLog
from stream_app.runners.kafka.vitals import Vitals
from stream_app.settings.kafka import KafkaSettings
from stream_app.stages.generations import Generation


@dataclass
class Context:
    kafka: KafkaSettings
    cluster: Cluster
    outbox: Outbox
    time: BrokerTime
    reports: Reports
    settings_log: SettingsLog
    vitals: Vitals
    installation: str
    """The id of the settings topic. Group offsets outlive the deletion of our topics, and must not count then."""
    generation: Generation
    """The latest that the stages have been told of."""
    cache: Path | None = None
    """This worker's own folder for large state."""

    @property
    def group(self) -> str:
        return self.kafka.topic("intake")

    def offset_note(self, topic_id: str) -> str:
        """Committed beside an offset, to say what it is an offset of."""
        return f"{topic_id} {self.installation}"
