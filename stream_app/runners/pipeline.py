"""The whole job inside your own program, on a clock that you move."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeGuard, get_args

import msgspec
import numpy as np

from stream_app.changes.history import History
from stream_app.changes.proposal import Change, File, Next
from stream_app.errors import InputError, nearest
from stream_app.events.mapping import Values
from stream_app.events.native import Event, Id, each_event
from stream_app.events.native_reader import with_value
from stream_app.names import composed
from stream_app.runners.blas import one_blas_thread
from stream_app.runners.embedded import FLUSH_EVENTS, Embedded
from stream_app.settings.load import Config, load_settings
from stream_app.stages.generations import first_generation
from stream_app.stages.ids import to_forget
from stream_app.stages.intake.stage import SLICE_EVENTS, Batch, Intake
from stream_app.stages.join.erasure import ROUNDS_TO_ERASE
from stream_app.stages.learn.stage import SnapshotKind
from stream_app.stages.messages import Watermark
from stream_app.stages.observations import observation_rows
from stream_app.stages.storage.table import Table
from stream_app.times import Moment, format_time, parse_time

_REJECTIONS_KEPT = 1_000


class Rejection(NamedTuple):
    number: int
    """The event's place among all that were fed, from 0."""
    reason: str
    detail: str


class Pipeline:
    """
    >>> pipeline = Pipeline({"defaults": {"window": "7d"}})
    >>> pipeline.feed([
    ...     {"type": "impression", "time": "2026-03-04", "pool": "landing", "visitor": "v1", "lines": ["h2"]},
    ...     {"type": "outcome", "time": "2026-03-06", "visitor": "v1", "value": 3},
    ... ])
    >>> pipeline.advance("2026-03-12")
    >>> pipeline.snapshot("landing")["mean_reward"]
    3.0
    """

    def __init__(
        self,
        config: Config = None,
        *,
        on_observation: Callable[[dict[str, Any]], object] | None = None,
        shards: int = 1,
    ) -> None:
        """`config` is a mapping shaped like the settings file, or that file's path. No result depends on `shards`."""

        self._on_observation = on_observation
        self._unreported: deque[Iterator[dict[str, Any]]] = deque()
        self._history = History([first_generation(load_settings(config).rules, 0)])
        self._generation = self._history.latest
        self.stages = Embedded(shards, on_observation and self._keep)
        self.stages.configure(self._generation)
        self._renew_intake()
        self._clock: int | None = None
        self._unchecked: list[Event] = []
        self._checked = 0
        self._rejections: deque[Rejection] = deque(maxlen=_REJECTIONS_KEPT)

    def feed(self, events: Iterable[Mapping[str, Any]] | Mapping[str, Any]) -> None:
        """Before the first `advance` they are history, and arrive at their own time. Later ones arrive at the clock.

        An event that cannot be used does not raise: it is counted in `account`, and listed in `rejections`.
        If `events` itself raises, so does this, and the events before the error have been fed.
        """
        if isinstance(events, str | bytes):
            raise TypeError("`feed` takes events as dicts, not text or a file's name; parse each line with json.loads")
        errors: list[BaseException] = []
        remaining = _until_error([events] if isinstance(events, Mapping) else events, errors)
        while True:
            self._unchecked += each_event(self._to_event, islice(remaining, SLICE_EVENTS - len(self._unchecked)))
            if errors:
                raise errors[0]
            if len(self._unchecked) < SLICE_EVENTS:
                return
            self._check()
            if self._intake.unflushed >= FLUSH_EVENTS:
                self._flush()

    def advance(self, time: Moment) -> None:
        """Closes every window that is due by then. The clock never goes back.

        If `on_observation` raises, so does this. The observations that it has not yet had come at the next call.
        """
        clock = max(parse_time(time), self._clock or 0)
        self._flush()
        self._clock = clock
        with one_blas_thread():
            self.stages.advance(Watermark(clock, self._generation.number, pace="now"))
        # Only now, so that the caller's code never runs with a stage half way through a record.
        while self._on_observation and self._unreported:
            if row := next(self._unreported[0], None):
                self._on_observation(row)
            else:
                self._unreported.popleft()

    def apply(self, config: Config) -> list[str]:
        """Goes on under these settings, as `stream-app apply -y` does. Returns what changed, in words.

        Raises `SettingsError`, and changes nothing, if they are invalid or would mix unlike evidence.
        """
        return self._change(File(load_settings(config).rules.document, overwrite=True))

    def next_phase(self, pool: str) -> list[str]:
        """Starts a phase whose control is the shipped page, and retires the other lines. `apply` adds challengers."""
        return self._change(Next(pool))

    def results(self) -> dict[str, Any]:
        """Every phase of every pool, and what they have brought together, as `stream-app results --json` gives it."""
        with one_blas_thread():
            results: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self.stages.results()))
        return results

    def forget(self, *, users: Id | Iterable[Id] = (), visitors: Id | Iterable[Id] = ()) -> None:
        """Erases these people, with the ids that are linked to them, and keeps their later events out.

        What their closed windows added to the sums stays.
        """
        people = to_forget(*(list(ids) if _is_several(ids) else [ids] for ids in (visitors, users)))
        self._flush()
        self.stages.forget(people)
        for _ in range(ROUNDS_TO_ERASE):
            self.stages.advance(Watermark(self._clock or 0, self._generation.number, pace="now"))

    def pools(self) -> list[str]:
        """Those that are declared, or have had a window."""
        return self.stages.pools()

    def snapshot(self, pool: str, kind: SnapshotKind = "weights") -> dict[str, Any]:
        with one_blas_thread():
            record = self.stages.snapshot(composed(pool), _known(kind))
        if record is None:
            hint = nearest(pool, self.pools()) or "; a pool has one once it is declared or has had an impression"
            raise InputError(f"the pool {pool!r} has no snapshot{hint}")
        return record

    def snapshots(self, kind: SnapshotKind = "weights") -> dict[str, dict[str, Any]]:
        """By pool."""
        with one_blas_thread():
            records = {record["pool"]: record for record in self.stages.snapshots([_known(kind)])}
        return dict(sorted(records.items()))

    def account(self) -> dict[str, Any]:
        """What became of every event fed."""
        self._flush()
        return self.stages.account()

    def rejections(self) -> list[Rejection]:
        """The latest thousand."""
        self._check()
        return list(self._rejections)

    def _change(self, action: File | Next) -> list[str]:
        self._flush()
        if self._clock is not None and self.stages.holdings().needs_round(self._generation):
            self.advance(format_time(self._clock))
        change = Change(action, confirmed=True)
        generation, _, outcome = self._history.decide(change, self.stages.holdings(), self._clock or 0)
        if generation:
            self._history.add(generation)
            self._generation = generation
            self.stages.configure(generation)
            self._renew_intake()
        return outcome.changes

    def _renew_intake(self) -> None:
        events = self._generation.rules.events
        self._intake = Intake(self._generation, self.stages.shard_count)
        self._to_event = partial(_to_valued_event, Values(events)) if events.values else _to_event

    def _keep(self, observations: Table) -> None:
        self._unreported.append(observation_rows(observations))

    def _check(self) -> None:
        events, self._unchecked = self._unchecked, []
        batch = Batch("fed", np.arange(self._checked, self._checked + len(events)), self._clock)
        for index, verdict in self._intake.accept(events, batch):
            self._rejections.append(Rejection(self._checked + index, verdict.reason, verdict.detail))
        self._checked += len(events)

    def _flush(self) -> None:
        self._check()
        self.stages.deliver(self._intake.flush())


def _known(kind: SnapshotKind) -> SnapshotKind:
    if kind not in get_args(SnapshotKind):
        raise InputError(f"a snapshot's kind is one of {', '.join(get_args(SnapshotKind))}, not {kind!r}")
    return kind


def _is_several(ids: object) -> TypeGuard[Iterable[Id]]:
    return isinstance(ids, Iterable) and not isinstance(ids, str)


def _until_error(events: Iterable[object], errors: list[BaseException]) -> Iterator[object]:
    """Keeps an error of the caller's apart from those that mark one event as unusable."""
    try:
        # Not `yield from`, which would close the caller's file or generator along with this one.
        for event in events:  # noqa: UP028
            yield event
    except (Exception, KeyboardInterrupt) as error:
        errors.append(error)


def _to_event(event: object) -> Event:
    try:
        return msgspec.convert(event, Event)
    except msgspec.ValidationError:
        return msgspec.convert(msgspec.to_builtins(event, enc_hook=_plain), Event)


def _to_valued_event(values: Values, fields: object) -> Event:
    event = _to_event(fields)
    return with_value(event, msgspec.to_builtins(fields, enc_hook=_plain), values) if values[event.name] else event


def _plain(value: Any) -> object:
    """NumPy's and pandas' values, as a data frame's rows hold them."""
    if isinstance(value, np.datetime64):
        return str(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return value.tolist()
    raise msgspec.ValidationError(f"a {type(value).__name__} is not a JSON value")
