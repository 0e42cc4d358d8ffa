"""How to reach the cluster: `[kafka]`."""

from typing import Annotated

from msgspec import Meta

from stream_app.settings.events import TopicName
from stream_app.settings.section import Section


class KafkaSettings(Section):
    bootstrap: str = "localhost:9092"
    prefix: TopicName = "stream-app"
    shards: Annotated[int, Meta(ge=1, le=256)] = 8
