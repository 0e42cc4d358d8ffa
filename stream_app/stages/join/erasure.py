"""People who asked to be erased. Their hashes are all that is kept, and only to keep their later events out."""

import numpy as np

from stream_app.arrays import distinct
from stream_app.stages.join.layouts import ACCOUNT, KEYS, USER, VISITOR
from stream_app.stages.join.links import Links, owners
from stream_app.stages.messages import Forget
from stream_app.stages.storage.runs import among
from stream_app.stages.storage.store import Store
from stream_app.stages.storage.table import Column, Table, concat

ROUNDS_TO_ERASE = 3
"""A named visitor goes in the first, its user in the second, and that user's other visitors in the third."""


class Erased:
    """Every shard has the whole list, since any of them may hold a link to someone on it."""

    def __init__(self) -> None:
        self._ids = {VISITOR: Store("erased-visitors", KEYS), USER: Store("erased-users", KEYS)}
        self._named = Store("named-visitors", KEYS)
        """Visitors whose user is to be erased with them. A stranger who signs in on their device later is not."""
        self.stores = [*self._ids.values(), self._named]

    def add(self, request: Forget, holds_visitors: bool) -> None:
        visitors, users = (Table({"key": np.array(ids, np.uint64)}) for ids in (request.visitors, request.users))
        self._ids[VISITOR].add(visitors)
        self._ids[USER].add(users)
        if holds_visitors and not request.is_implied:
            self._named.add(visitors)

    def at(self, level: int) -> Column:
        if level == ACCOUNT:
            return KEYS.empty()["key"]
        self._ids[level].tidy()
        return self._ids[level].keys()

    def hashes(self) -> Column:
        """As of the last round. It changes nothing, so a runner may ask at any time."""
        return np.union1d(self._ids[VISITOR].keys(), self._ids[USER].keys())

    def implied(self, links: Links, ttl_ms: int, crowds: Column) -> Forget:
        """The rest of each person: the visitors that belong to an erased user, and the user of a named visitor."""
        self._named.tidy()
        named, users = self._named.keys(), self.at(USER)
        self._named.clear()
        if not (len(named) or len(users)):
            return Forget()
        # Links that are dated ahead of the clock count too, since they are about to be purged.
        stores = links.arrived, links.merged
        touched = [each.where(lambda rows: among(rows["key"], named) | among(rows["other"], users)) for each in stores]
        keys = distinct(np.concatenate([found.rows["key"] for found in touched]))
        rows = concat([store.find(keys).rows for store in stores])
        rows = rows.take(~among(rows["other"], crowds))
        rows = rows.take(owners(rows, rows["key"], rows["first"], ttl_ms).owner == rows["other"])
        visitors = np.setdiff1d(rows["key"][among(rows["other"], users)], self.at(VISITOR))
        self._ids[VISITOR].add(Table({"key": visitors}))
        return Forget(visitors.tolist(), np.setdiff1d(rows["other"][among(rows["key"], named)], users).tolist(), True)
