"""Keeps a pool's latest snapshot coming, from a thread of its own."""

import logging
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from stream_app.client.sources import Feed, Snapshot, Source, feed_of
from stream_app.errors import StreamAppError
from stream_app.names import printable
from stream_app.snapshots import read_weights

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS = 0.2
_running: "weakref.WeakSet[Follower]" = weakref.WeakSet()


class Follower:
    def __init__(self, pool: str, source: Source, read_key: str | None, every: float) -> None:
        self._pool, self._every = pool, every
        self._feed: Feed = feed_of(pool, source, read_key, every)
        self._latest: Snapshot | None = None
        self._update: weakref.WeakMethod[Callable[[Snapshot, bool], object]] | None = None
        self.error: str | None = None
        self.start()

    def start(self) -> None:
        self._stopped, self._arrived = threading.Event(), threading.Event()
        _running.add(self)
        threading.Thread(target=self._run, name=f"stream-app follows {self._pool}", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        _running.discard(self)

    def first(self, timeout: float, fallback: Mapping[str, Any] | None) -> Snapshot:
        self._arrived.wait(timeout)
        if (snapshot := self._latest or fallback) is None:
            cause = self.error or "it has none yet; a pool has one once it is declared or a window has closed"
            raise StreamAppError(f"no snapshot of the pool {self._pool!r} came within {timeout:g} s: {cause}")
        return snapshot

    def deliver_to(self, update: Callable[[Snapshot, bool], object]) -> None:
        """`update` is a method. It is held weakly, so that a sampler which is let go takes its thread with it."""
        self._update = weakref.WeakMethod(update, lambda _: self.stop())
        if self._latest:
            update(self._latest, False)

    def _run(self) -> None:
        pause = _FIRST_RETRY_SECONDS
        while not self._stopped.is_set():
            try:
                self._feed(self._receive, self._stopped)
            except Exception as error:  # Whatever went wrong, pages go on being drawn, and it is worth another try.
                if self.error is None:
                    pause = _FIRST_RETRY_SECONDS
                    log.warning("cannot follow the pool %r: %s", self._pool, printable(str(error)))
                self.error = str(error) or type(error).__name__
                self._stopped.wait(min(pause, self._every))
                pause = min(2 * pause, self._every)

    def _receive(self, snapshot: Snapshot | None, even_if_older: bool) -> None:
        if snapshot is not None:
            read_weights(snapshot)
            self._latest = snapshot
            if self._update and (update := self._update()):
                update(snapshot, even_if_older)
            self._arrived.set()
        self.error = None


def _after_fork() -> None:
    """A web server may fork its workers after the sampler is made, and threads do not survive that."""
    for follower in list(_running):
        follower.start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
