"""What has been told, and what waits to be: the notifier's memory, which outlives the process."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from stream_app.times import DAY, HOUR, MINUTE, SECOND

SCHEMA = 1
# A state is news once it has lasted this long. One that keeps coming and going has to last longer.
_SETTLE_MS, _SETTLE_WHEN_FLAPPING_MS = 4 * SECOND, 15 * MINUTE
_FLAPS, _FLAPS_WITHIN_MS = 4, HOUR
_KEPT_MS, _MOST_WAITING = DAY, 200


class Fact(NamedTuple):
    state: str
    """Empty for the state that needs no telling at first: no verdict, or no warning."""
    sentence: str
    """What to say on coming to this state."""


class Message(msgspec.Struct):
    time: int
    text: str
    webhooks: list[str]
    """Those that have not had it yet."""


class Bulletin(msgspec.Struct):
    schema: int = SCHEMA
    version: int = 0
    told: dict[str, str] = {}
    """By subject, the state last told, unless it is the empty one."""
    waiting: list[Message] = []

    def tell(self, news: Mapping[str, Fact], webhooks: Iterable[str], now: int) -> None:
        for subject, fact in news.items():
            if fact.state:
                self.told[subject] = fact.state
            else:
                self.told.pop(subject, None)
            if fact.sentence:
                self.waiting.append(Message(now, fact.sentence, list(webhooks)))

    def tidy(self, now: int) -> int:
        """Returns how many undelivered messages it gave up."""
        undelivered = [message for message in self.waiting if message.webhooks]
        self.waiting = [message for message in undelivered if message.time > now - _KEPT_MS][-_MOST_WAITING:]
        return len(undelivered) - len(self.waiting)


class Settling:
    """Holds a change back until it has lasted, so that a figure that hovers at a threshold floods no channel."""

    def __init__(self) -> None:
        self._since: dict[tuple[str, str], int] = {}
        self._told_at: dict[str, list[int]] = {}

    def news(self, facts: Mapping[str, Fact], told: Mapping[str, str], now: int) -> dict[str, Fact]:
        changed = ((subject, fact.state) for subject, fact in facts.items() if fact.state != told.get(subject, ""))
        self._since = {change: self._since.get(change, now) for change in changed}
        news = {}
        for (subject, _), since in self._since.items():
            lately = [time for time in self._told_at.get(subject, ()) if time > now - _FLAPS_WITHIN_MS]
            if now - since >= (_SETTLE_WHEN_FLAPPING_MS if len(lately) >= _FLAPS else _SETTLE_MS):
                news[subject], self._told_at[subject] = facts[subject], [*lately, now]
        return news
