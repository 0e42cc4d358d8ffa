"""User ids that a crowd shares, such as "guest" or a demo login. Once found, such an id is junk, and links nobody."""

import numpy as np

from stream_app import limits
from stream_app.arrays import distinct, run_starts
from stream_app.stages.join.layouts import KEYS
from stream_app.stages.join.links import Links
from stream_app.stages.storage.runs import among, slices
from stream_app.stages.storage.store import Store
from stream_app.stages.storage.table import Column, Layout, Table, concat
from stream_app.times import DAY

WITHIN_DAYS = 30
_DEVICES = Layout(key=np.uint64, other=np.uint64, day=np.int64)
# Enough to count a hundred devices, and too little to know one again.
_TAG = np.uint64(0xFFFF)


class Crowds:
    """A user's shard finds them, and tells every shard of the join."""

    def __init__(self) -> None:
        self.arrived, self._known = Store("crowds-arrived", KEYS), Store("crowds", KEYS)
        self._of_erased = Store("erased-devices", _DEVICES)
        """An erased user's links are purged as they come. If that is a crowd, it must still be found out."""
        self.stores = [self.arrived, self._known, self._of_erased]
        self.last_seen = 0
        """When a link of one last came."""

    def ids(self) -> Column:
        return self._known.keys()

    def take_in(self) -> bool:
        """Returns whether there are new ones."""
        self.arrived.tidy()
        self._known.add(Table({"key": (new := self.arrived.keys())}))
        self._known.tidy()
        self.arrived.clear()
        return bool(len(new))

    def find(self, members: Links, erased: Column, newly_erased: bool, clock: int) -> Table:
        """Among the users who have new links, and those who are about to be erased."""
        members.arrived.tidy()
        keys, found = members.arrived.keys(), [KEYS.empty()]
        if (is_known := among(keys, self.ids())).any():
            self.last_seen = clock
        for some in slices(np.union1d(keys[~is_known], erased if newly_erased else erased[:0])):
            links = concat([members.merged.find(some).rows, members.arrived.find(some).rows])
            devices = _DEVICES.of(links.having(day=links["first"] // DAY))
            if (is_erased := among(devices["key"], erased)).any():
                earlier, gone = self._of_erased.find(some), devices.take(is_erased)
                tags = _first_days(concat([earlier.rows, gone.having(other=gone["other"] & _TAG)]))
                earlier.drop()
                self._of_erased.add(tags)
                devices = concat([tags, devices.take(~is_erased)])
            found.append(Table({"key": _with_too_many(devices)}))
        self._of_erased.tidy()
        self._of_erased.drop_where(lambda rows: rows["day"] < clock // DAY - WITHIN_DAYS)
        self.arrived.add(crowds := concat(found))
        self.last_seen = clock if len(crowds) else self.last_seen
        return crowds


def _with_too_many(devices: Table) -> Column:
    """The keys that gained more devices within some 30 days than one person does."""
    most, keys = limits.DEVICES_PER_PERSON, np.sort(devices["key"])
    devices = _first_days(devices.take(among(devices["key"], distinct(keys[most:][keys[most:] == keys[:-most]]))))
    order = np.lexsort((devices["day"], devices["key"]))
    keys, days = devices["key"][order], devices["day"][order]
    return distinct(keys[most:][(keys[most:] == keys[:-most]) & (days[most:] - days[:-most] < WITHIN_DAYS)])


def _first_days(devices: Table) -> Table:
    devices = devices.sorted()
    return devices.take(run_starts(devices["key"], devices["other"]))
