"""What the routes need from whichever runner is behind them."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from stream_app.audit.person import Held
from stream_app.changes.history import History
from stream_app.changes.proposal import Change, Outcome
from stream_app.changes.trail import Act
from stream_app.settings.events import FormatName
from stream_app.settings.rules import Rules
from stream_app.stages.intake.stage import Rejections
from stream_app.stages.messages import Forget
from stream_app.stages.storage.table import Table
from stream_app.web.board import Board


@dataclass(frozen=True)
class Refused:
    count: int
    last: int
    """In epoch milliseconds."""
    origin: str
    """The site of the last caller's page, as it claimed, if it was a page."""


@dataclass(frozen=True)
class Health:
    live: bool = True
    """False once the process is stuck, and should be restarted."""
    ready: bool = True
    reason: str = ""
    """Why it is not live or not ready, in one sentence."""
    now: int = 0
    """The runner's own idea of the time, in epoch milliseconds: the broker's, or a simulation's."""
    clock: int = 0
    """Every source has been read up to this moment. 0 before the first watermark."""
    lag: dict[tuple[str, int], int] = field(default_factory=dict)
    """Records not yet read, by source topic and partition."""
    holding: str = ""
    """What holds the clock back, if anything does: a partition, or a missing topic."""
    is_resuming: bool = False
    """Whether the clock only waits out a short stop, and will catch up by itself within minutes."""
    backlog: dict[str, int] = field(default_factory=dict)
    """Records not yet applied by each stage, over the shards that this process owns."""
    shards: dict[str, int] = field(default_factory=dict)
    """How many shards of each stage this process owns."""
    refused: dict[str, Refused] = field(default_factory=dict)
    """Posts and draws that this process refused for their "origin", "key" or "host". The server fills this in."""
    editable: bool = False
    """Whether anyone may change the settings over HTTP. The server fills this in."""
    banner: str = ""
    """Said above everything on the dashboard, as by the demo of its visitors."""


class Recorder(Protocol):
    async def record(self, act: Act) -> None:
        """Returns once it is durable in the trail. A `StreamAppError` means to try again later."""


class Eraser(Recorder, Protocol):
    async def forget(self, people: Forget) -> None:
        """Returns once the request is durable. A `StreamAppError` means to try again later."""


class Store(Eraser, Protocol):
    async def accept(self, records: Sequence[bytes], format: FormatName) -> Rejections:
        """Returns once the records are durable, with those that cannot be used.

        Calls overlap. A `StreamAppError` tells the sender to try again later.
        """

    def trusted_time(self) -> int | None:
        """None while the service doubts its own clock."""


class Changeable(Protocol):
    async def propose(self, change: Change) -> Outcome:
        """Returns once the change is durable and `rules` show it. Raises `Refused`, or else a `StreamAppError`
        that means to try again later."""


class Service(Eraser, Changeable, Protocol):
    @property
    def rules(self) -> Rules:
        """Those of the latest generation."""

    @property
    def board(self) -> Board: ...

    def health(self) -> Health: ...

    @property
    def history(self) -> History: ...

    @property
    def is_leader(self) -> bool:
        """True in one process of the service at a time, as far as that can be."""

    async def acts(self) -> list[Act]:
        """What was recorded, newest first."""

    async def held(self, visitors: list[int], users: list[int], with_colleagues: bool = False) -> Held:
        """All that the join holds of the people with these hashed ids."""

    def trials(self) -> AsyncIterator[Table]:
        """Every closed trial that is still kept, each once."""

    async def recall(self, key: str) -> bytes | None:
        """What any of the service's processes last remembered."""

    async def remember(self, key: str, value: bytes) -> None:
        """Durable on return. The value must fit in a Kafka record."""
