"""The columns of everything that the join stores or sends. Ids are 64-bit hashes, and 0 is nobody."""

from enum import IntEnum

import numpy as np

from stream_app.stages.storage.table import NAME, NAMES, NUMBERS, Layout

LEVELS = ("visitor", "user", "account")
VISITOR, USER, ACCOUNT = range(3)
NOBODY = np.uint64(0)


class Barred(IntEnum):
    """Why an impression may open no window."""

    NO = 0
    STAFF = 1
    NOT_NEW = 2
    LATE = 3
    EXPIRED = 4
    REPEAT = 5
    """Of a closed window. It is kept only because it may fill a slot of its own visitor's open one."""


IMPRESSIONS = Layout(
    visitor=np.uint64,
    time=np.int64,
    arrival=np.int64,
    pool=NAME,
    lines=NAMES,
    # As float32, in the places of their lines: NaN if not logged, and 0 if junk. It has no width if no page has any.
    propensities=NUMBERS,
    context=NAME,
    eligible=NAME,
    holdout=bool,
)
"""As they wait with their visitor."""

LENT_IMPRESSIONS = IMPRESSIONS.plus(
    user=np.uint64,
    account=np.uint64,
    due=np.int64,
    barred=np.int8,
    # When the visitor was first linked to the user, or to the account.
    user_known=np.int64,
    account_known=np.int64,
    # From when that one's outcomes count. An impression belongs to it only if this is before the window's end.
    user_since=np.int64,
    account_since=np.int64,
)

OUTCOMES = Layout(
    key=np.uint64,
    time=np.int64,
    arrival=np.int64,
    pool=NAME,
    name=NAME,
    value=np.float64,
    id=np.uint64,
    # Where it was read, which is the same in every level that holds it.
    origin=np.uint64,
    # This row's part in the outcome: see `fates.WHOLE`.
    share=np.int8,
    # Whether the event named an account itself, and so is not passed to its user's others.
    has_account=bool,
    # Whether it counts only for metrics that list its name.
    only_watched=bool,
)

STORED_OUTCOMES = OUTCOMES.plus(after_step=np.int64)
"""With the serial of the last step that their level had run when they came to it."""

LENT_OUTCOMES = OUTCOMES.plus(owner=np.uint64, level=np.int8)
"""Outcomes that travel with lent impressions. They count only for windows of the `owner` that they came from."""

WITHDRAWN = Layout(key=np.uint64, origin=np.uint64)
"""Copies of outcomes that were given to the wrong user or account."""

LINKS = Layout(key=np.uint64, other=np.uint64, first=np.int64, last=np.int64, arrival=np.int64)
"""A pair of ids, with the span from when it was first seen to when it was last seen."""

REMEMBERED = Layout(key=np.uint64, time=np.int64, pool=NAME, closed_day=np.uint16, salt=np.uint16)
"""Closed windows. `salt` holds the low bits of their phase's, and `pool` is named as if that were in force."""

REMEMBERED_ABOVE = REMEMBERED.plus(known=np.int64)
"""The same for a user or an account, with when the window's visitor became known as theirs."""

KEYS = Layout(key=np.uint64)
