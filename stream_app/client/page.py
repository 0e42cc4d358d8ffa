"""A drawn page, and the event that says it was shown."""

from dataclasses import dataclass, field
from typing import Any

from stream_app.client.plan import Plan, Propensities
from stream_app.client.tokens import Kept, write_token
from stream_app.policy.shares import WHOLE
from stream_app.times import Moment, format_time, now_ms, parse_time
from stream_app.wording.marking import to_html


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
    _drawn: Propensities = field(repr=False)
    preview: bool = False
    """Its lines were chosen by hand, so it has no token and its impression counts for nothing."""
    overall: bool | None = None
    """Whether the visitor is in the holdout that all pools share, if there is one."""

    @property
    def propensities(self) -> list[float] | None:
        """The exact chance that each of `lines` had of being drawn. None for a preview, or if a token did not tell."""
        return [share / WHOLE for share in self._drawn.values()] if all(self._drawn.values()) else None

    @property
    def token(self) -> str:
        """Pass it as `keep` to get this page again. It is safe in a cookie or an address."""
        return "" if self.preview else write_token(self._plan, Kept(self._since, self.holdout, self._drawn))

    @property
    def pool(self) -> str:
        return self._plan.policy.pool

    @property
    def version(self) -> int:
        """Of the snapshot that the page was drawn from."""
        return self._plan.policy.version

    @property
    def slots(self) -> dict[str, list[str]]:
        """The lines of each slot. Empty if the pool has no slots."""
        lines = [self._plan.policy.lines[line] for line in self._drawn]
        return {name: [line.id for line in lines if line.slot == name] for name in self._plan.policy.slots}

    @property
    def text(self) -> dict[str, str | None]:
        """Each line's text, where the settings give one."""
        return {self._plan.ids[line]: self._plan.policy.lines[line].text for line in self._drawn}

    @property
    def html(self) -> dict[str, str | None]:
        """Each line's text, escaped for a web page, with its emphasis and line breaks as elements."""
        return {line: text and to_html(text) for line, text in self.text.items()}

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
        if self.holdout and self.overall is not None:
            draw["overall"] = self.overall
        if propensities := self.propensities:
            draw["propensities"] = propensities
        return draw if self.eligible is None else draw | {"eligible": list(self.eligible)}
