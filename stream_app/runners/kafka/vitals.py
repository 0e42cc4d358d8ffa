"""Notices a part of the worker that has stopped making progress."""

import asyncio
import logging
import time

from stream_app.errors import StreamAppError
from stream_app.settings.kafka import KafkaSettings

log = logging.getLogger(__name__)

BROKER = "the connection to Kafka"
_NOTICE_SECONDS = 5


class Vitals:
    def __init__(self, kafka: KafkaSettings) -> None:
        self._bootstrap = kafka.bootstrap
        self._beats: dict[str, float] = {}
        self.patience = max(20, 4 * kafka.session_timeout / 1_000)
        """How long the broker may be away, or a part silent, in seconds."""

    def beat(self, part: str) -> None:
        """The part got something done, or has nothing to do. It is watched from its first beat on."""
        self._beats[part] = time.monotonic()

    @property
    def is_connected(self) -> bool:
        return BROKER not in self._silent(_NOTICE_SECONDS)

    @property
    def stuck(self) -> list[str]:
        return self._silent(self.patience)

    async def watch(self) -> None:
        """A worker that stays stuck gives up its work, whether or not anything probes it."""
        was_connected, fatal = True, self.patience * 1.5
        while True:
            before = time.monotonic()
            await asyncio.sleep(1)
            if (paused := time.monotonic() - before) > _NOTICE_SECONDS:
                # The whole process stood still, through no fault of its parts.
                self._beats = {part: min(beat + paused, time.monotonic()) for part, beat in self._beats.items()}
            if self.is_connected and not was_connected:
                log.info("Kafka at %s answers again", self._bootstrap)
            elif was_connected and not self.is_connected:
                log.warning("Kafka at %s does not answer; waiting up to %g s", self._bootstrap, self.patience)
            was_connected = self.is_connected
            if parts := self._silent(fatal):
                raise StreamAppError(f"no progress in {', '.join(parts)} for {fatal:g} s; start the worker again")

    def _silent(self, seconds: float) -> list[str]:
        return [part for part, beat in self._beats.items() if time.monotonic() - beat > seconds]
