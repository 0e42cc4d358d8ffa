"""Two people's events, and a search of bytes for one of them."""

import json
import zlib
from contextlib import suppress

from stream_app.stages.ids import hash_ids
from stream_app.times import DAY, now_ms

ANN = ["ann@example.com", "ann-phone-71c2", "ann-laptop-09be"]
BOB = ["bob@example.com", "bob-phone-5d3f", "bob-laptop-e4a0"]
STAFF = "staff-member-3318"


def events_of(user, phone, laptop):
    """A closed window, an open one, links, a membership and a waiting outcome."""
    now, page = now_ms(), {"type": "impression", "lines": ["h1"]}
    return [
        {**page, "time": now - 40 * DAY, "pool": "old", "visitor": phone},
        {"type": "link", "time": now - 40 * DAY + 1, "visitor": phone, "user": user, "account": "acme"},
        {**page, "time": now - DAY, "pool": "landing", "visitor": laptop, "user": user},
        {"type": "outcome", "time": now - 1_000, "visitor": laptop, "user": user},
    ]


def malformed_of(user, phone, laptop):
    wrong = json.dumps({"type": "outcome", "time": "soon", "user": user})
    return [wrong.encode(), f'{{"type": "impression", "visitor": "{phone}", "li'.encode()]


def raw_in(data, ids):
    return [each for each in ids if each.encode() in data]


def hashed_in(data, ids):
    return [each for each, hashed in zip(ids, hash_ids(ids), strict=True) if hashed.tobytes() in data]


def with_unzipped(data):
    """Settings are stored zipped, where a plain search would find nothing."""
    found, at = [data], -1
    while (at := data.find(b"\x78\x9c", at + 1)) >= 0:
        with suppress(zlib.error):
            found.append(zlib.decompressobj().decompress(data[at : at + 10_000]))
    return b"".join(found)
