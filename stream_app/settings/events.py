"""Where events come from, and which of a vendor's events are ours: `[[sources]]` and `[events]`."""

from typing import Annotated, Literal

from msgspec import Meta

from stream_app.settings.section import Duration, Section
from stream_app.times import DAY

FormatName = Literal["native", "segment", "rudderstack", "posthog", "snowplow", "amplitude", "mixpanel", "ga4"]
TopicName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]+\Z", max_length=249)]


class Source(Section):
    topic: TopicName
    type: Literal["impression", "outcome", "link"] | None = None
    format: FormatName = "native"


class EventSettings(Section):
    impression: str | tuple[str, ...] = "Copy Shown"
    outcomes: tuple[str, ...] = ()
    value: str | None = None
    link_ttl: Duration = Duration(90 * DAY)
    ignore_users: tuple[str | int, ...] = ()


DEFAULT_SOURCES = (Source(topic="impressions", type="impression"), Source(topic="outcomes", type="outcome"))
