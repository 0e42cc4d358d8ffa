"""Whom an erasure would take with it, found before it is asked for."""

from collections import Counter

import msgspec
import numpy as np

from stream_app.audit.person import Held
from stream_app.stages.join.layouts import LINKS, USER, VISITOR
from stream_app.stages.join.links import owners
from stream_app.stages.messages import Forget
from stream_app.stages.storage.table import concat

DEVICES_OF_ONE = 20
"""A user with more may be several people, whom nobody has asked."""


class Reach(msgspec.Struct, frozen=True):
    users: int
    visitors: int
    may_be_a_crowd: bool


def reach_of(people: Forget, held: Held, link_ttl: int) -> Reach:
    """A named visitor takes the user that it belongs to, and a user their visitors."""
    links = concat([LINKS.empty(), held.rows(VISITOR, "parents")])
    own = links.take(owners(links, links["key"], links["first"], link_ttl).owner == links["other"])
    users = {*people.users, *own["other"][np.isin(own["key"], np.array(people.visitors, np.uint64))].tolist()}
    # Where links led on too far, only the users' side of them was read.
    members = concat([LINKS.empty(), held.rows(USER, "members")])
    devices, user = (own["key"], own["other"]) if held.is_whole else (members["other"], members["key"])
    theirs = {pair for pair in zip(user.tolist(), devices.tolist(), strict=True) if pair[0] in users}
    most = max(Counter(user for user, _ in theirs).values(), default=0)
    return Reach(len(users), len({*people.visitors, *(device for _, device in theirs)}), most > DEVICES_OF_ONE)
