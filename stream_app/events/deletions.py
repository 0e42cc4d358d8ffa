"""The deletion requests that Segment and RudderStack send among their events."""

from contextlib import suppress

import msgspec

from stream_app.events.native import MALFORMED, Id
from stream_app.settings.events import hashed_id


class Deletion(msgspec.Struct, rename="camel", omit_defaults=True):
    type: str
    user_id: Id | None = None
    anonymous_id: Id | None = None


def deletion_request(record: bytes) -> Deletion | None:
    if b'"delete"' in record:
        with suppress(*MALFORMED):
            if (call := msgspec.json.decode(record, type=Deletion)).type == "delete":
                return call
    return None


def without_raw_ids(record: bytes) -> bytes:
    """A deletion request is kept with nothing but the hashes of its ids, which `forget` takes too."""
    if not (call := deletion_request(record)):
        return record
    user, visitor = (None if each is None else hashed_id(each) for each in (call.user_id, call.anonymous_id))
    return msgspec.json.encode(Deletion(call.type, user, visitor))
