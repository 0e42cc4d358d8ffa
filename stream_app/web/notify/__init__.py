"""Tells `[[notify]]`'s webhooks when a verdict comes or goes, and when a warning starts or ends.

One process does it at a time. It stores what it means to say before it posts, and that it has said it afterwards.
So nothing is lost in a crash, and only a crash between a post and the second store repeats a message.
"""

import asyncio
import logging
from collections.abc import Sequence

import msgspec

from stream_app.errors import StreamAppError
from stream_app.settings.notify import Notify
from stream_app.times import steady_ms
from stream_app.web.notify.bulletin import SCHEMA, Bulletin, Fact, Message, Settling
from stream_app.web.notify.facts import Facts
from stream_app.web.notify.slack import MESSAGE_CHARACTERS, Webhook, escaped
from stream_app.web.overview import read_record
from stream_app.web.overview_cache import OverviewCache
from stream_app.web.service import Service

_KEY = "notified"
# Slack takes one message a second.
_LOOK_SECONDS = 1.0
_STORE_SECONDS = 10

log = logging.getLogger(__name__)


class Notifier:
    def __init__(self, service: Service, targets: Sequence[Notify]) -> None:
        self._service = service
        webhooks = (Webhook(target.url, f"notify[{at}]") for at, target in enumerate(targets))
        self._webhooks = {webhook.id: webhook for webhook in webhooks}
        self._term: _Term | None = None

    async def run(self) -> None:
        """Until it is cancelled. No fault of its own may stop the service."""
        fault = ""
        while True:
            try:
                await self.look(steady_ms())
                fault = ""
            except Exception as error:
                if fault != (fault := repr(error)):
                    log.warning("Notifications wait: %s", error, exc_info=not isinstance(error, StreamAppError))
            await asyncio.sleep(_LOOK_SECONDS)

    async def look(self, steady: int) -> None:
        if not self._service.is_leader:
            self._term = None
            return
        if not self._term:
            if not self._service.health().ready:
                return
            self._term = _Term(self._service, await self._recall(), steady)
        term = self._term
        facts = await term.cache.answer(None, lambda overview: term.facts.of(overview, term.bulletin.told, steady))
        news = term.settling.news(facts, term.bulletin.told, steady)
        if (news or self._due(term.bulletin)) and await self._is_superseded(term.bulletin):
            self._term = None
            return
        now = self._service.health().now
        term.bulletin.tell(news, self._webhooks, now)
        await self._store(term, now)
        if due := self._due(term.bulletin):
            await asyncio.gather(*(self._deliver(term, webhook, now) for webhook in due))

    def _due(self, bulletin: Bulletin) -> list[Webhook]:
        awaited = {webhook for message in bulletin.waiting for webhook in message.webhooks}
        return [each for each in self._webhooks.values() if each.id in awaited and not each.is_resting]

    async def _deliver(self, term: "_Term", webhook: Webhook, now: int) -> None:
        """One post, of as many waiting messages as fit."""
        batch: list[Message] = []
        texts, room = [], MESSAGE_CHARACTERS
        for message in (each for each in term.bulletin.waiting if webhook.id in each.webhooks):
            text = escaped(message.text)
            if (room := room - len(text) - 2) < 0 and batch:
                break
            batch.append(message)
            texts.append(text)
        if batch and await webhook.post("\n\n".join(texts)):
            for message in batch:
                message.webhooks.remove(webhook.id)
            await self._store(term, now)

    async def _recall(self) -> Bulletin:
        record = await asyncio.wait_for(self._service.recall(_KEY), _STORE_SECONDS)
        return read_record(record, Bulletin, "notifications", SCHEMA) if record else Bulletin()

    async def _is_superseded(self, bulletin: Bulletin) -> bool:
        """A process that was frozen may not know yet that another has led since."""
        try:
            return (await self._recall()).version > bulletin.version
        except (StreamAppError, TimeoutError):
            return False

    async def _store(self, term: "_Term", now: int) -> None:
        """A full disk or a lost broker is the very thing to tell of, so a failure here holds no message back."""
        async with term.storing:
            if dropped := term.bulletin.tidy(now):
                log.error("Gave up %d notifications that could not be delivered.", dropped)
            if msgspec.json.encode(term.bulletin) == term.stored:
                return
            term.bulletin.version += 1
            record = msgspec.json.encode(term.bulletin)
            try:
                await asyncio.wait_for(self._service.remember(_KEY, record), _STORE_SECONDS)
                term.stored = record
            except (StreamAppError, TimeoutError) as error:
                log.debug("What was notified cannot be stored: %s", error)


class _Term:
    """What a process knows from when it begins to lead until it stops."""

    def __init__(self, service: Service, bulletin: Bulletin, steady: int) -> None:
        self.bulletin, self.stored, self.storing = bulletin, msgspec.json.encode(bulletin), asyncio.Lock()
        self.facts, self.settling = Facts(steady, bulletin.told), Settling()
        self.cache = OverviewCache[dict[str, Fact]](service)
