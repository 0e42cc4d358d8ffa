"""Takes from events the fields that intake checks, so that the events themselves can go.

An event is a dozen objects, and only a few thousand fit in the processor's cache. The checks are array operations,
whose fixed cost wants many more. So events are gathered a short run at a time, and then checked all together.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from stream_app.events.native import OTHER, Event, Verdict
from stream_app.events.spellings import is_true
from stream_app.names import loosely
from stream_app.policy.hashing import in_overall_holdout
from stream_app.stages.ids import Ids
from stream_app.stages.intake.fields import Contexts, Pages, Values
from stream_app.stages.storage.table import Column

RUN_EVENTS = 2048

_UNTYPED = Verdict("rejected", "no type", "give the event a `type`, or its source one")


class Flags(bytearray):
    @property
    def column(self) -> Column:
        return np.frombuffer(bytes(self), bool)

    def skip(self, count: int) -> None:
        self.extend(bytes(count))


class Fields:
    """Those that each of our kinds has."""

    kind: str

    def __init__(self) -> None:
        self.time, self.user_agent = Values(), Values()
        self.visitor, self.user, self.account = Ids(), Ids(), Ids()
        self.links = Flags()

    def __len__(self) -> int:
        return len(self.links)

    def add(self, events: Sequence[Event]) -> None:
        self.time.add([event.time for event in events])
        self.visitor.add([event.visitor for event in events])
        # Many sources have none of these, which one pass can tell.
        if not [
            1 for each in events if each.user is not None or each.account is not None or each.user_agent is not None
        ]:
            for field in (self.user_agent, self.user, self.account, self.links):
                field.skip(len(events))
            return
        self.user_agent.add([event.user_agent for event in events])
        self.user.add([event.user for event in events])
        self.account.add([event.account for event in events])
        self.links += bytes([event.links for event in events])


class Impressions(Fields):
    kind = "impression"

    def __init__(self, variates: Collection[str], overall_share: float) -> None:
        super().__init__()
        self.pool, self.lines, self.eligible = Values(), Pages(), Values()
        self.context, self.holdout = Contexts(variates), Flags()
        self.overall, self._overall_share = Flags(), overall_share

    def add(self, events: Sequence[Event]) -> None:
        super().add(events)
        self.pool.add([event.pool for event in events])
        self.lines.add([event.lines or () for event in events])
        self.lines.add_propensities([event.propensities for event in events])
        if self.context.variates:
            self.context.add([event.context for event in events])
        if share := self._overall_share:
            self.overall += bytes([each.holdout is True and _is_overall(each, share) for each in events])
        if not [1 for each in events if each.holdout is True or each.eligible is not None]:
            for field in (self.eligible, self.holdout):
                field.skip(len(events))
            return
        self.eligible.add([event.eligible for event in events])
        self.holdout += bytes([event.holdout is True for event in events])


def _is_overall(held_out: Event, share: float) -> bool:
    """The sampler says so. A site that does not log that is taken to have drawn with the id that it does log."""
    if (said := is_true(held_out.overall)) is not None:
        return said
    return in_overall_holdout(str(held_out.user if held_out.visitor is None else held_out.visitor), share)


class Outcomes(Fields):
    kind = "outcome"

    def __init__(self) -> None:
        super().__init__()
        self.id, self.pool, self.name, self.only_watched = Ids(), Values(), Values(), Flags()
        self.value: list[float] = []

    def add(self, events: Sequence[Event]) -> None:
        super().add(events)
        self.id.add([event.id for event in events])
        self.pool.add([event.pool for event in events])
        self.name.add([event.name for event in events])
        self.only_watched += bytes([event.only_watched for event in events])
        self.value += [1.0 if event.value is None else event.value for event in events]


class Links(Fields):
    kind = "link"

    def __init__(self) -> None:
        super().__init__()
        self.either_way, self.user_visits = Flags(), Flags()

    def add(self, events: Sequence[Event]) -> None:
        super().add(events)
        self.either_way += bytes([event.either_way for event in events])
        self.user_visits += bytes([event.user_visits for event in events])


class Others:
    """Events that are not ours, of which some still link two ids."""

    kind = "other"

    def __init__(self) -> None:
        self.is_telling, self.telling = Flags(), Links()
        self.name = Values()
        """A vendor's event is known by its name, and a native one by its type, in a tuple."""

    def __len__(self) -> int:
        return len(self.is_telling)

    def add(self, events: Sequence[Event]) -> None:
        telling = [
            event.user is not None and (event.account is not None or (event.visitor is not None and event.links))
            for event in events
        ]
        self.is_telling += bytes(telling)
        if any(telling):
            self.telling.add(list(compress(events, telling)))
        self.name.add([event.name if event.type == OTHER else (event.type,) for event in events])


class Dismissed:
    """Records whose fate was known before they came to intake."""

    def __init__(self) -> None:
        self.verdict = Values()

    def add(self, events: Sequence[Event]) -> None:
        self.verdict.add([event.type or _UNTYPED for event in events])


_KINDS = (Impressions.kind, Outcomes.kind, Links.kind, Others.kind)
_IMPRESSION, _OUTCOME, _DISMISSED = _KINDS.index(Impressions.kind), _KINDS.index(Outcomes.kind), len(_KINDS)
_MASKS = [bytes(each == kind for each in range(256)) for kind in range(_DISMISSED + 1)]


class _KindOfType(dict[Any, int]):
    def __init__(self, implied_type: str | None) -> None:
        self._implied_type = implied_type

    def __missing__(self, event_type: str | Verdict | None) -> int:
        given = event_type or self._implied_type
        if isinstance(given, str):
            kind = _KINDS.index(loosely(given) if loosely(given) in _KINDS else Others.kind)
        else:
            kind = _DISMISSED
        return self.setdefault(event_type, kind)


class Gathering:
    """A batch of events, by kind."""

    def __init__(self, variates: Collection[str], implied_type: str | None, overall_share: float = 0) -> None:
        self._makers: list[Callable[[], Fields | Others | Dismissed]]
        self._makers = [lambda: Impressions(variates, overall_share), Outcomes, Links, Others, Dismissed]
        self._gathered: dict[int, Fields | Others | Dismissed] = {}
        self._kind_of, self._kinds = _KindOfType(implied_type), bytearray()

    def __len__(self) -> int:
        return len(self._kinds)

    def __iter__(self) -> Iterator[tuple[Column, Fields | Others | Dismissed]]:
        """Each kind that there is, with the indexes of its events."""
        kinds = np.frombuffer(bytes(self._kinds), np.int8)
        return (((kinds == kind).nonzero()[0], fields) for kind, fields in sorted(self._gathered.items()))

    def add(self, events: Sequence[Event]) -> None:
        for start in range(0, len(events), RUN_EVENTS):
            self._add_run(events[start : start + RUN_EVENTS])

    def _add_run(self, events: Sequence[Event]) -> None:
        # Each decoded type is a new text, which is quicker to compare than to hash.
        kinds = bytes(
            [
                _IMPRESSION
                if each.type == "impression"
                else _OUTCOME
                if each.type == "outcome"
                else self._kind_of[each.type]
                for each in events
            ]
        )
        self._kinds += kinds
        for kind, mask in enumerate(_MASKS):
            if count := kinds.count(kind):
                if kind not in self._gathered:
                    self._gathered[kind] = self._makers[kind]()
                chosen = events if count == len(events) else list(compress(events, kinds.translate(mask)))
                self._gathered[kind].add(chosen)
