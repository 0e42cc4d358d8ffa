"""A drawn page, and the event that says it was shown."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from stream_app.client.plan import Plan
from stream_app.client.tokens import Kept, write_token
from stream_app.times import Moment, format_time, now_ms, parse_time


@dataclass(slots=True)
class Page:
    visitor: str
    lines: list[str]
    """Line ids, in the order of the snapshot."""
    holdout: bool
    context: dict[str, Any]
    eligible: list[str] | None
    """Those of the pool's lines that the draw was limited to."""
    _plan: Plan = field(repr=False, compare=False)
    _since: int = field(repr=False, compare=False)
    preview: bool = False
    """Its lines were chosen by hand, so it has no token and its impression counts for nothing."""
    _twin: Callable[[], list[str]] | None = field(default=None, repr=False, compare=False)

    @property
    def token(self) -> str:
        """Pass it as `keep` to get this page again. It is safe in a cookie or an address."""
        return "" if self.preview else write_token(self._plan, Kept(self._since, self.holdout, self.lines))

    @property
    def pool(self) -> str:
        return self._plan.pool

    @property
    def version(self) -> int:
        """Of the snapshot that the page was drawn from."""
        return self._plan.version

    @property
    def slots(self) -> dict[str, list[str]]:
        """The lines of each slot. Empty if the pool has no slots."""
        slot_of = self._plan.slot_of
        return {name: [line for line in self.lines if slot_of.get(line) == name] for name in self._plan.slot_names}

    @property
    def text(self) -> dict[str, str | None]:
        """Each line's text, where the settings give one."""
        return {line: self._plan.text.get(line) for line in self.lines}

    @property
    def properties(self) -> dict[str, Any]:
        """For an analytics vendor's `track()`, which adds the visitor and the time."""
        return {"preview": True} if self.preview else self.context | self._draw()

    def impression(self, time: Moment | None = None, user: str | int | None = None) -> dict[str, Any]:
        """The native event to log once the page is shown. `user` links a visitor who is signed in."""
        if self.preview:
            return {"type": "preview"}
        moment = format_time(now_ms() if time is None else parse_time(time))
        event = {"type": "impression", "time": moment, "visitor": self.visitor, **self._draw()}
        if self.context:
            event["context"] = dict(self.context)
        if user is not None:
            event["user"] = user
        return event

    def _draw(self) -> dict[str, Any]:
        draw = {"pool": self.pool, "lines": list(self.lines), "version": self.version, "holdout": self.holdout}
        if self._twin:
            draw["twin"] = self._twin()
        return draw if self.eligible is None else draw | {"eligible": list(self.eligible)}
