"""Where a shard's large chunks lie. A runner supplies the files, so the stages still do no I/O of their own."""

from collections.abc import Iterable, Set
from typing import Protocol

from stream_app.stages.storage.table import Table


class Cache(Protocol):
    """Encoded chunks by their digest. What it holds has no bearing on any result."""

    def spares(self, size: int) -> bool:
        """Whether a chunk of so many bytes may as well stay in memory."""

    def keep(self, data: bytes) -> str | None:
        """The digest, or None if the chunk must stay in memory."""

    def read(self, digest: str) -> bytes: ...

    def rows(self, digest: str, run: slice, columns: Iterable[str] = ()) -> Table:
        """Reads no more than these. With all columns, unless some are named."""

    def rest(self) -> None:
        """The chunks that were read are not needed again soon."""

    def keep_only(self, digests: Set[str]) -> None: ...
