"""`POST /forget`, and the deletion requests that come among a vendor's events."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
from aiohttp import web

from stream_app.audit.reach import reach_of
from stream_app.changes.proposal import Author
from stream_app.changes.trail import Act
from stream_app.errors import InputError
from stream_app.events.deletions import deletion_request
from stream_app.events.native import Id
from stream_app.stages.ids import to_forget
from stream_app.stages.messages import Forget
from stream_app.web.access import Access
from stream_app.web.audit.trail import add_to_trail
from stream_app.web.callers import Right
from stream_app.web.replies import json_reply, or_retry, read_json
from stream_app.web.service import Eraser, Service


class _People(msgspec.Struct, forbid_unknown_fields=True):
    users: list[Id] = []
    visitors: list[Id] = []
    dry_run: bool = False


def routes(service: Service, access: Access) -> list[web.RouteDef]:
    async def forget(request: web.Request) -> web.Response:
        named = await read_json(request, _People, 'like {"users": ["u1"], "visitors": ["v1"]}')
        people = to_forget(named.visitors, named.users)
        if named.dry_run:
            with or_retry():
                held = await service.held(people.visitors, people.users)
            return json_reply(reach_of(people, held, service.rules.events.link_ttl))
        await erase(service, people, access.author(request, Right.ERASE))
        return json_reply({"users": len(people.users), "visitors": len(people.visitors)}, 202)

    return [web.post("/forget", forget)]


async def erase(service: Eraser, people: Forget, by: Author) -> None:
    await add_to_trail(service, Act.erasure(people, by))
    with or_retry():
        await service.forget(people)


def deletions_in(records: Sequence[bytes]) -> dict[int, Forget]:
    """By index, the `delete` calls among Segment's messages. Intake rejects any that name nobody."""
    found = {}
    for at, record in enumerate(records):
        if call := deletion_request(record):
            with suppress(InputError):
                # Not both: the device may be someone else's, who would be erased with it.
                found[at] = to_forget([call.anonymous_id]) if call.user_id is None else to_forget([], [call.user_id])
    return found
