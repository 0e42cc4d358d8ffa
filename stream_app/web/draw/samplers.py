"""Draws pages for the routes, from samplers that are kept ready."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import orjson

from stream_app.client import Sampler
from stream_app.errors import InputError, nearest
from stream_app.names import composed
from stream_app.stages.ids import JUNK_IDS
from stream_app.stages.messages import Report
from stream_app.times import now_ms
from stream_app.web.pools import snapshot_of
from stream_app.web.replies import Document
from stream_app.web.service import Service

_OTHER_POOLS_KEPT = 1_024
_UNKNOWN_LINES_NAMED = 5
_ANSWERED = ("pool", "version", "visitor", "holdout", "lines", "propensities", "slots", "text", "token", "preview")
# The tag keeps this in place of a token when it had to show the site's own copy, with the time at which it did.
_OWN_COPY = re.compile(r"own\.([0-9]{1,15})")
_KEEPS_OWN_COPY = "this browser keeps the site's own copy, which it saw first; a private window is a new visitor"


@dataclass
class Ready:
    sampler: Sampler
    lines: frozenset[str]
    """Retired ones too."""
    own_copy_ms: int
    """How long a visitor keeps the site's own copy: a window, or not at all once a page is shipped."""

    @cached_property
    def policy(self) -> Document:
        return Document(orjson.dumps(self.sampler.policy), "application/json", "no-cache")

    def warning(self, eligible: list[str] | None) -> dict[str, str]:
        """Not a refusal: a site may well name a line before the settings do, and its other lines are still right."""
        if not (unknown := [line[:128] for line in eligible or () if composed(line) not in self.lines]):
            return {}
        names = ", ".join(map(repr, unknown[:_UNKNOWN_LINES_NAMED]))
        return {"warning": f"`eligible` names {names}, which the pool does not have{nearest(unknown[0], self.lines)}"}

    def answer(
        self,
        visitor: str,
        context: Mapping[str, Any],
        eligible: list[str] | None,
        keep: str | None,
        preview: list[str] | None = None,
    ) -> dict[str, Any]:
        warning = self.warning(eligible)
        own_copy = isinstance(keep, str) and not preview and _OWN_COPY.fullmatch(keep)
        if own_copy and abs(now_ms() - int(own_copy[1])) < self.own_copy_ms:
            eligible, warning = [], {"warning": _KEEPS_OWN_COPY}
        page = self.sampler.draw(visitor, context, eligible, keep=keep, preview=preview)
        answer = {name: getattr(page, name) for name in _ANSWERED}
        return answer | {"html": page.html, "properties": page.properties, "impression": page.impression()} | warning


class Samplers:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._prepared: dict[str, tuple[bytes, asyncio.Task[Ready]]] = {}

    async def of(self, pool: str) -> Ready:
        record, prepared = snapshot_of(self._service.board, pool, hint=False), self._prepared
        if pool not in prepared or prepared[pool][0] != record:
            prepared[pool] = record, asyncio.create_task(asyncio.to_thread(_prepare, record))
            if len(prepared) > _OTHER_POOLS_KEPT + len(self._service.rules.pools):
                del prepared[next(iter(prepared))]
        task = prepared[pool][1]
        return task.result() if task.done() else await asyncio.shield(task)

    async def prepare_for(self, report: Report) -> None:
        """To call just before the report is posted, so that the pool's draws go on meanwhile, and none waits."""
        pool, _, kind = report.key.rpartition("/")
        if (report.topic, kind) == ("snapshots", "weights") and report.value and pool in self._prepared:
            await asyncio.wait([task := asyncio.create_task(asyncio.to_thread(_prepare, report.value))])
            self._prepared[pool] = report.value, task


def check_visitor(visitor: str) -> None:
    """Everyone whose id was lost would get one page, and intake would reject their impressions."""
    if visitor.isspace() or visitor in JUNK_IDS:
        raise InputError(f"{visitor!r} is not a visitor's id; give each visitor a random id, and keep it in a cookie")


def _prepare(record: bytes) -> Ready:
    weights = orjson.loads(record)
    own_copy_ms = 0 if weights.get("ship") else weights.get("window_ms", 0)
    return Ready(Sampler(weights), frozenset(line["id"] for line in weights["lines"]), own_copy_ms)
