"""A pool's settings: `[defaults]`, overridden by `[pools.<name>]`."""

import math
from collections.abc import Iterable
from datetime import date
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from stream_app import limits
from stream_app.errors import nearest
from stream_app.names import name_fault, repeated
from stream_app.settings.section import Duration, Section
from stream_app.settings.sites import origin_of
from stream_app.times import DAY, SECOND, format_duration

Reward = Literal["sum", "max", "count", "any", "active_days"]
CURRENCY_CHARACTERS = 8
Currency = Annotated[str, Meta(min_length=1, max_length=CURRENCY_CHARACTERS)]

OTHER = "other"
# The metric that every pool watches.
SIGN_UP = "sign_up"
# With `other` among each variate's values, there are more combinations than were declared.
COMBINATIONS_WITH_OTHER = 8_192
# Ids, slots, texts and context as a snapshot writes them. The rest of its record is left for the figures.
WORDS_BYTES = 575_000
# A variate stands beside these in the agent, or in a page's properties.
_TAKEN_NAMES = ("line", "outcome", "pool", "lines", "version", "holdout", "eligible", "context")


class Slot(Section, frozen=True):
    lines: tuple[str, ...]
    pick: Annotated[int, Meta(ge=1)] = 1


class Line(Section, frozen=True):
    text: str | None = None
    retired: bool = False
    pinned: bool = False
    keep_evidence: bool = False
    """Lets `text` change although the line has been shown."""


class Watch(Section, frozen=True):
    """A metric that is measured beside the goal, for the same trials."""

    outcomes: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    reward: Reward = "sum"
    window: Duration | None = None
    """By default, the goal's."""
    after: Duration = Duration(0)
    cap: float | None = None
    better: Literal["higher", "lower"] | None = None
    """Makes it a guardrail."""
    tolerance: float = 0.25
    """How much worse a line may be on a guardrail, as a share, and still be safe."""
    currency: Currency | None = None

    def __post_init__(self) -> None:
        _check_cap(self.cap)
        if not 0 < self.tolerance < math.inf:
            raise ValueError("`tolerance` must be a number above 0, such as 0.25 for a quarter worse")

    @property
    def measure(self) -> str:
        """The settings that give its figures their meaning."""
        outcomes = self.outcomes and sorted(set(self.outcomes))
        return f"reward={self.reward} after={format_duration(self.after)} cap={self.cap} outcomes={outcomes}"


class PoolSettings(Section, frozen=True):
    window: Duration = Duration(14 * DAY)
    grace: Duration = Duration(3 * DAY)
    revisit: Duration = Duration(180 * DAY)
    after: Duration = Duration(0)
    publish_every: Duration = Duration(10 * SECOND)
    reward: Reward = "sum"
    cap: float | None = None
    outcomes: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    audience: Literal["all", "new"] = "all"
    unit: Literal["person", "account"] = "person"
    currency: Currency | None = None
    aim: Literal["earn", "decide"] = "earn"
    watch: dict[str, Watch] = {}
    model: Literal["adaptive", "plain"] = "adaptive"
    learn_early: bool = True
    bleed: float = 0.998
    half_life: Duration = Duration(365 * DAY)
    exclude: tuple[date, ...] = ()
    holdout: Annotated[float, Meta(ge=0, le=1)] = 0.05
    context: dict[str, tuple[str, ...]] = {}
    slots: dict[str, Slot] = {}
    lines: dict[str, Line] = {}
    pick: Annotated[int, Meta(ge=1, le=limits.LINES_PER_PAGE)] | None = None
    """The lines on a page, where there are no slots. By default, as many as recent pages had."""
    control: tuple[str, ...] | None = None
    ship: tuple[str, ...] | None = None
    archived: bool = False
    preview_url: str | None = None
    """The page that shows the pool."""

    def __post_init__(self) -> None:
        if self.window <= 0 or self.publish_every <= 0:
            raise ValueError("`window` and `publish_every` must be longer than 0s")
        if self.after >= self.window:
            raise ValueError("`after` must be less than `window`")
        _check_cap(self.cap)
        if not 0.95 < self.bleed <= 1:
            raise ValueError("`bleed` must be above 0.95 and at most 1: with less, the rank stays 0 for ever")
        if self.half_life < DAY:
            raise ValueError("`half_life` must be at least 1d, since evidence fades by the day")
        if self.preview_url is not None:
            origin_of(self.preview_url)
        self._check_names()
        self._check_watch()
        self._check_context()
        self._check_sizes()
        self._check_slots()
        self._check_page("control", self.control, "the holdout")
        self._check_page("ship", self.ship, "everyone")

    @property
    def declared_lines(self) -> tuple[str, ...]:
        """Empty where the pool discovers its lines."""
        return tuple(line for slot in self.slots.values() for line in slot.lines) or tuple(self.lines)

    @property
    def measure(self) -> str:
        """The settings that give a reward its meaning. Rewards of unlike measures never share a table."""
        # Measures are stored, and those from before there was a choice of unit name none.
        return " ".join(f"{key}={value}" for key, value in self.measured.items()).removesuffix(" unit=person")

    def unlike(self, other: "PoolSettings") -> list[str]:
        """The keys by which the two measures differ."""
        return [key for key, value in self.measured.items() if value != other.measured[key]]

    @property
    def measured(self) -> dict[str, object]:
        return {
            "reward": self.reward,
            "window": format_duration(self.window),
            "after": format_duration(self.after),
            "cap": self.cap,
            "outcomes": self.outcomes and sorted(set(self.outcomes)),
            "audience": self.audience,
            "unit": self.unit,
        }

    @property
    def variates(self) -> dict[str, tuple[str, ...]]:
        """The context's values, each variate's ending in `other`."""
        return {name: (*(each for each in values if each != OTHER), OTHER) for name, values in self.context.items()}

    @property
    def line_capacity(self) -> int:
        """How many lines the pool can hold, retired ones included."""
        return min(limits.LINES_PER_POOL, limits.LINES_TIMES_COMBINATIONS // self._combinations)

    @property
    def slot_of(self) -> dict[str, str | None]:
        """Every line that the settings name, in their order."""
        slots: dict[str, str | None] = {line: name for name, slot in self.slots.items() for line in slot.lines}
        return slots | {line: None for line in self.lines if line not in slots}

    @property
    def words_bytes(self) -> int:
        texts = [line.text for line in self.lines.values() if line.text]
        return json_bytes([*self.slot_of.items(), texts, self.variates])

    def line(self, name: str) -> Line:
        return self.lines.get(name, _AS_USUAL)

    @property
    def _combinations(self) -> int:
        return math.prod(map(len, self.context.values()))

    def _check_names(self) -> None:
        values = (value for values in self.context.values() for value in values)
        for name in (*self.slot_of, *self.slots, *self.context, *values, *(self.control or ()), *(self.ship or ())):
            if fault := name_fault(name):
                raise ValueError(f"the name {name[:40]!r} {fault}")
        if line := repeated(self.declared_lines):
            raise ValueError(f"`slots` list the line {line!r} twice; a line has one place")

    def _check_watch(self) -> None:
        if len(self.watch) > limits.WATCHED_METRICS:
            raise ValueError(f"`watch` has {len(self.watch)} metrics, over the limit of {limits.WATCHED_METRICS}")
        for name, metric in self.watch.items():
            if fault := name_fault(name):
                raise ValueError(f"`watch`: the name {name[:40]!r} {fault}")
            if name == SIGN_UP:
                raise ValueError(f"`watch.{name}`: every pool watches that already; call this metric something else")
            if metric.after >= (self.window if metric.window is None else metric.window):
                raise ValueError(f"`watch.{name}.after` must be less than `window`")

    def _check_context(self) -> None:
        for name, values in self.context.items():
            if name in _TAKEN_NAMES:
                raise ValueError(f"`context.{name}`: that name is taken; call the variate something else")
            if not values:
                raise ValueError(f"`context.{name}` must list at least one value")
            if value := repeated(values):
                raise ValueError(f"`context.{name}` lists {value!r} twice")
        if self._combinations > limits.COMBINATIONS_PER_POOL:
            raise ValueError(
                f"`context` has {self._combinations:,} combinations, over the limit of {limits.COMBINATIONS_PER_POOL}"
            )
        if math.prod(map(len, self.variates.values())) > COMBINATIONS_WITH_OTHER:
            raise ValueError(
                f"`context` has too many variates: with `other`, over {COMBINATIONS_WITH_OTHER:,} combinations"
            )

    def _check_sizes(self) -> None:
        lines = len(self.slot_of)
        if lines > limits.LINES_PER_POOL:
            raise ValueError(f"`lines` and `slots` name over {limits.LINES_PER_POOL:,} lines")
        if lines > self.line_capacity:
            raise ValueError(
                f"{lines:,} lines times {self._combinations} combinations of `context` "
                f"is over the limit of {limits.LINES_TIMES_COMBINATIONS:,}"
            )
        if sum(len(line.text.encode()) for line in self.lines.values() if line.text) > limits.TEXT_BYTES_PER_POOL:
            raise ValueError(f"the `text` of all `lines` is over {limits.TEXT_BYTES_PER_POOL:,} bytes")
        if self.words_bytes > WORDS_BYTES:
            raise ValueError(f"`lines`, `slots` and `context` take over {WORDS_BYTES:,} bytes as JSON; shorten them")
        if sum(slot.pick for slot in self.slots.values()) > limits.LINES_PER_PAGE:
            raise ValueError(f"`slots` pick over {limits.LINES_PER_PAGE} lines for a page")

    def _check_slots(self) -> None:
        declared = set(self.declared_lines)
        for name, line in self.lines.items():
            if line.retired and line.pinned:
                raise ValueError(f"`lines.{name}` cannot be both retired and pinned")
            if name not in declared and not line.retired:
                raise ValueError(f"`lines.{name}` is in no slot{nearest(name, declared) or '; add it, or retire it'}")
        if self.slots and self.pick is not None:
            raise ValueError("`pick` goes in each of the `slots`, where there are any")
        for name, slot in self.slots.items():
            self._check_pick(f"`slots.{name}`", slot.lines, slot.pick)
        if self.lines and not self.slots:
            pinned = sum(line.pinned for line in self.lines.values())
            self._check_pick("the pool", self.lines, self.pick or min(max(pinned, 1), limits.LINES_PER_PAGE))

    def _check_pick(self, where: str, lines: Iterable[str], pick: int) -> None:
        live = [self.line(name) for name in lines if not self.line(name).retired]
        if len(live) < pick:
            raise ValueError(f"{where} must `pick` {pick}, but has {len(live)} lines that are not retired")
        if (pinned := sum(line.pinned for line in live)) > pick:
            raise ValueError(f"{where} has {pinned} pinned lines, but `pick` is {pick}")

    def _check_page(self, key: str, page: tuple[str, ...] | None, viewers: str) -> None:
        if page is None:
            return
        if not 1 <= len(page) <= limits.LINES_PER_PAGE:
            raise ValueError(f"`{key}` must list 1 to {limits.LINES_PER_PAGE} lines")
        if twice := repeated(page):
            raise ValueError(f"`{key}` lists {twice!r} twice")
        declared = self.declared_lines
        for line in page:
            if self.line(line).retired:
                raise ValueError(f"`{key}` has the retired line {line!r}, which {viewers} would go on seeing")
            if declared and line not in declared:
                raise ValueError(f"`{key}` has {line!r}, which is not a line of the pool{nearest(line, declared)}")
        for name, slot in self.slots.items():
            if (count := len(set(page) & set(slot.lines))) != slot.pick:
                raise ValueError(f"`{key}` has {count} lines of `slots.{name}`, which picks {slot.pick}")


_AS_USUAL = Line()


def _check_cap(cap: float | None) -> None:
    if cap is not None and not math.isfinite(cap):
        raise ValueError("`cap` must be a finite number")


def json_bytes(value: object) -> int:
    return len(msgspec.json.encode(value))
