"""What differs when the events are a complete history."""

from collections.abc import Iterable, Iterator

import numpy as np

from stream_app.stages.messages import Delivery, Events
from stream_app.times import DAY, END_OF_TIME

_STRAY_SHARE, _STRAY_GAP = 0.01, 30 * DAY


class Span:
    """The times of the usable events, by day."""

    def __init__(self) -> None:
        days = END_OF_TIME // DAY
        self._counts, self._latest = np.zeros(days, np.int64), np.zeros(days, np.int64)
        self._earliest = np.full(days, END_OF_TIME)

    def noting(self, deliveries: Iterable[Delivery]) -> Iterator[Delivery]:
        for delivery in deliveries:
            events = delivery.envelope.message
            # Links go to two stages, and are noted once. So are most outcomes.
            if isinstance(events, Events) and (delivery.destination == "join" or events.kind.endswith("outcomes")):
                time = events.rows["time"]
                day = time // DAY
                np.add.at(self._counts, day, 1)
                np.maximum.at(self._latest, day, time)
                np.minimum.at(self._earliest, day, time)
            yield delivery

    def end(self, now: int) -> int | None:
        """The latest time, leaving out strays: beyond a long gap, a few events or any that have yet to happen."""
        days = self._counts.nonzero()[0]
        if not len(days):
            return None
        latest, total = self._latest[days], self._counts.sum()
        following = self._earliest[days][1:]
        gap_follows = np.append(following - latest[:-1] > _STRAY_GAP, True)
        future_follows = np.append(following > now + DAY, True)
        few_follow = total - self._counts[days].cumsum() < _STRAY_SHARE * total
        return int(latest[(gap_follows & (few_follow | future_follows)).argmax()])
