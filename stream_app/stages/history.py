"""What differs when the events are a complete history (join rule 8)."""

from collections.abc import Iterable, Iterator

import numpy as np

from stream_app.settings.rules import Rules, table_at
from stream_app.stages.messages import Delivery, Events
from stream_app.times import DAY, END_OF_TIME

_STRAY_SHARE, _STRAY_GAP = 0.01, 30 * DAY


def without_grace(rules: Rules) -> Rules:
    """Nothing is still on its way."""
    defaults = {**table_at(rules.document, "defaults"), "grace": "0s"}
    pools = {name: {**pool, "grace": "0s"} for name, pool in table_at(rules.document, "pools").items()}
    return Rules({**rules.document, "defaults": defaults, "pools": pools})


class Span:
    """The times of the usable events, by day."""

    def __init__(self) -> None:
        days = END_OF_TIME // DAY
        self._counts, self._latest = np.zeros(days, np.int64), np.zeros(days, np.int64)
        self._earliest = np.full(days, END_OF_TIME)

    def noting(self, deliveries: Iterable[Delivery]) -> Iterator[Delivery]:
        for delivery in deliveries:
            events = delivery.envelope.message
            # Links go to two stages, and are noted once.
            if isinstance(events, Events) and (delivery.destination == "join" or events.kind == "outcomes"):
                time = events.rows["time"]
                day = time // DAY
                np.add.at(self._counts, day, 1)
                np.maximum.at(self._latest, day, time)
                np.minimum.at(self._earliest, day, time)
            yield delivery

    def end(self) -> int | None:
        """The latest time, leaving out strays: a few events beyond a long gap."""
        days = self._counts.nonzero()[0]
        if not len(days):
            return None
        latest, total = self._latest[days], self._counts.sum()
        gap_follows = np.append(self._earliest[days][1:] - latest[:-1] > _STRAY_GAP, True)
        few_follow = total - self._counts[days].cumsum() < _STRAY_SHARE * total
        return int(latest[(gap_follows & few_follow).argmax()])
