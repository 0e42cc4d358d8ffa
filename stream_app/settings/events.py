"""Where events come from, and which of a vendor's events are ours: `[[sources]]` and `[events]`."""

import re
from typing import Annotated, Literal

from msgspec import Meta
from xxhash import xxh3_64_hexdigest

from stream_app.settings.section import Duration, Section
from stream_app.settings.sites import check_origin
from stream_app.times import DAY

FormatName = Literal["native", "segment", "rudderstack", "posthog", "snowplow", "amplitude", "mixpanel", "ga4", "json"]
EventType = Literal["impression", "outcome", "link"]
TopicName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]+\Z", max_length=249)]
Pattern = Annotated[str, Meta(min_length=1)]
"""An event's name, in which `*` stands for any text."""
FieldPath = Annotated[str, Meta(min_length=1)]
"""A property, with dots to go into objects. After `$.`, it starts from the whole record."""
_HASHED = re.compile("hash:[0-9a-f]{16}")


class Source(Section, frozen=True):
    topic: TopicName
    type: EventType | None = None
    format: FormatName = "native"


class JsonFields(Section, frozen=True):
    """Where the `json` format finds what each vendor has a fixed place for."""

    name: FieldPath = "event"
    id: FieldPath = "id"
    time: FieldPath = "time"
    visitor: FieldPath = "visitor"
    user: FieldPath = "user"


class EventSettings(Section, frozen=True):
    # GA4 and Snowplow allow no space in a name.
    impression: Pattern | tuple[Pattern, ...] = ("Copy Shown", "copy_shown")
    outcomes: Pattern | tuple[Pattern, ...] = ()
    pool: FieldPath = "pool"
    lines: FieldPath | Annotated[tuple[FieldPath, ...], Meta(min_length=1)] = "lines"
    propensities: FieldPath | Annotated[tuple[FieldPath, ...], Meta(min_length=1)] | None = None
    holdout: FieldPath = "holdout"
    eligible: FieldPath = "eligible"
    account: FieldPath | None = None
    """Unless it is set, the account is the vendor's own group."""
    context: dict[str, FieldPath] = {}
    value: FieldPath | None = None
    values: dict[Pattern, Annotated[str, Meta(pattern="^-{0,2}[^-]")]] = {}
    """By event name, in place of `value`. A minus before the path makes a refund, and each minus negates."""
    user_agent: FieldPath = "user_agent"
    json: JsonFields = JsonFields()
    discover: bool = True
    """Whether pools that are not declared are learned from."""
    link_ttl: Duration = Duration(90 * DAY)
    ignore_users: tuple[str | int, ...] = ()
    keep_ids: bool = False
    """Whether closed trials have the hashes of their visitor, user and account."""
    keep_trials: Duration = Duration(400 * DAY)
    """How long `serve` keeps a trial after it has closed."""
    sites: tuple[str, ...] = ()
    """The origins whose pages may post events and draw pages, besides `http.origins`."""

    def __post_init__(self) -> None:
        for site in self.sites:
            check_origin("sites", site)
        for name in several(self.impression):
            if name in several(self.outcomes):
                raise ValueError(f"{name!r} is in both `impression` and `outcomes`")
        for name in self.values:
            if "*" in name:
                raise ValueError(f"`values` has {name!r}; list each event by its whole name")

    @property
    def propensities_paths(self) -> tuple[str, ...]:
        """Unless they are set, beside the lines, where a page's `properties` have them."""
        parent, dot, _ = several(self.lines)[0].rpartition(".")
        return several(self.propensities or f"{parent}{dot}propensities")

    def is_refund(self, name: str) -> bool:
        return self.values.get(name, "").startswith("-")

    def value_of(self, name: str) -> tuple[str, int]:
        """The path and the sign of a name in `values`."""
        path = self.values[name].lstrip("-")
        return path, -1 if len(self.values[name]) - len(path) == 1 else 1

    def are_refunds(self, names: tuple[str, ...] | None) -> bool:
        """Whether a metric of these outcomes measures refunds themselves, having no order to take back."""
        return bool(names) and all(map(self.is_refund, names or ()))


def hashed_id(user: str | int) -> str:
    """As `ignore_users` is stored: with the hash that intake gives the id. A file may have either form."""
    text = str(user)
    return text if _HASHED.fullmatch(text) else f"hash:{xxh3_64_hexdigest(text.encode(errors='surrogatepass'))}"


def several(setting: str | tuple[str, ...]) -> tuple[str, ...]:
    return (setting,) if isinstance(setting, str) else setting


DEFAULT_SOURCES = (Source(topic="impressions", type="impression"), Source(topic="outcomes", type="outcome"))
