"""`demo` with its dashboard: the simulation is slowed so that one can watch it learn, and its result stays on show."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import islice

import click

from stream_app.audit.person import Held
from stream_app.changes.history import History
from stream_app.changes.proposal import Change, Outcome
from stream_app.changes.trail import Act
from stream_app.cli.demo.output import print_result
from stream_app.cli.messages import say
from stream_app.settings.events import FormatName
from stream_app.settings.http import HttpSettings
from stream_app.settings.rules import Rules
from stream_app.simulation.loop import SimulatedDay, Simulation
from stream_app.stages.generations import first_generation
from stream_app.stages.intake.stage import Rejections
from stream_app.stages.messages import Forget, Report
from stream_app.stages.storage.table import Table
from stream_app.web.board import Board
from stream_app.web.replies import Refusal
from stream_app.web.server import http_server
from stream_app.web.service import Health

_SECONDS_A_DAY, _LONGEST_SECONDS = 0.5, 30


class _Exhibit:
    """The simulation, as a service that can only be looked at."""

    is_leader = False

    def __init__(self, simulation: Simulation, days: int) -> None:
        self.rules, self.board = Rules(simulation.settings), Board()
        self.history = History([first_generation(self.rules, 0)])
        self._now, self._day, self._days = 0, 0, days

    def show(self, today: SimulatedDay, reports: list[Report]) -> None:
        self._now, self._day = today.time, today.day
        for report in reports:
            self.board.post(report)

    def health(self) -> Health:
        progress = f"Day {self._day:,} of {self._days:,}."
        if self._day == self._days:
            progress = f"The run is over, and this is how it stood after day {self._days:,}."
        return Health(now=self._now, clock=self._now, banner=f"These visitors are simulated. {progress}")

    async def accept(self, records: Sequence[bytes], format: FormatName) -> Rejections:
        raise Refusal(403, "the demo has visitors of its own; `stream-app serve` takes events")

    def trusted_time(self) -> int | None:
        return None

    async def propose(self, change: Change) -> Outcome:
        raise Refusal(403, "the demo's settings are fixed; those of `stream-app serve` can be changed")

    async def forget(self, people: Forget) -> None:
        raise Refusal(403, "the demo's visitors are made up; `stream-app serve` erases people")

    async def record(self, act: Act) -> None:
        """It holds nobody's data, so it keeps no trail."""

    async def acts(self) -> list[Act]:
        return []

    async def held(self, visitors: list[int], users: list[int], with_colleagues: bool = False) -> Held:
        raise Refusal(403, "the demo's visitors are made up; `stream-app serve` explains people")

    def trials(self) -> AsyncIterator[Table]:
        raise Refusal(403, "the demo keeps no trials; `stream-app serve` does")

    async def recall(self, key: str) -> bytes | None:
        return None

    async def remember(self, key: str, value: bytes) -> None:
        """It never leads, so it is never asked."""


async def exhibit(simulation: Simulation, days: int, http: HttpSettings) -> None:
    """Runs until it is cancelled."""
    service, past = _Exhibit(simulation, days), []
    coming = _with_reports(simulation, days)
    async with http_server(service, http, "demo") as url:
        click.echo(f"Watch it learn at {click.style(url, bold=True)}", err=True)
        start, pace = time.monotonic(), min(_SECONDS_A_DAY, _LONGEST_SECONDS / days)
        while step := await asyncio.to_thread(next, coming, None):
            today, reports = step
            service.show(today, reports)
            past.append(today)
            await asyncio.sleep(start + today.day * pace - time.monotonic())
        print_result(past)
        say(f"The dashboard stays at {url} until you press Ctrl-C.")
        await asyncio.Future()


def _with_reports(simulation: Simulation, days: int) -> Iterator[tuple[SimulatedDay, list[Report]]]:
    for today in islice(simulation.days(), days):
        yield today, list(simulation.pipeline.stages.reports(today.time))
