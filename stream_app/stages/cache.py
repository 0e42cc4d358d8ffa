"""Where a shard's large chunks lie. A runner supplies the files, so the stages still do no I/O of their own."""

from collections.abc import Set
from typing import Protocol

from stream_app.stages.table import Table


class Cache(Protocol):
    """Encoded chunks by their digest. What it holds has no bearing on any result."""

    def keep(self, data: bytes) -> str | None:
        """The digest, or None if the chunk must stay in memory."""

    def read(self, digest: str) -> bytes: ...

    def rows(self, digest: str) -> Table:
        """They take no memory of the process's own."""

    def rest(self) -> None:
        """The rows that were asked for are not needed again soon."""

    def keep_only(self, digests: Set[str]) -> None: ...
