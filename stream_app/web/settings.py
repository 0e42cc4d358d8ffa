"""The routes that read and change the settings in force."""

import asyncio
from typing import Any

import msgspec
from aiohttp import web

from stream_app.changes.proposal import Change, Outcome, Patch, Refused
from stream_app.errors import InputError, nearest
from stream_app.stages.generations import Generation
from stream_app.web.access import Access
from stream_app.web.callers import Right
from stream_app.web.replies import RETRY, Refusal, json_reply, or_retry, read_json
from stream_app.web.service import Service

_STATUSES = {"invalid": 400, "stale": 412, "conflict": 409, "unconfirmed": 409}
_PATCH_OPTIONS = ("note", "author", "dry_run", "confirmed")


def reading_routes(service: Service, access: Access) -> list[web.RouteDef]:
    async def settings(request: web.Request) -> web.Response:
        return _settings_reply(service, with_ids=access.allows(request, Right.CHANGE))

    async def history(_: web.Request) -> web.Response:
        entries = await asyncio.to_thread(service.history.entries, service.health().now)
        return json_reply({"changes": entries})

    return [web.get("/settings", settings), web.get("/settings/history", history)]


def changing_routes(service: Service, access: Access) -> list[web.RouteDef]:
    async def propose(request: web.Request, change: Change) -> Outcome:
        return await _propose(service, change.by(access.author(request, Right.CHANGE, change.author)))

    async def patch(request: web.Request) -> web.Response:
        document = await read_json(request, dict[str, Any], "a JSON merge patch")
        change = _with_options(request, Patch(document), _version_matched(request))
        outcome = await propose(request, change)
        return json_reply(outcome) if change.dry_run else _settings_reply(service, with_ids=True)

    async def changes(request: web.Request) -> web.Response:
        outcome = await propose(request, await read_json(request, Change, "a change"))
        return json_reply(outcome)

    return [web.patch("/settings", patch), web.post("/settings/changes", changes)]


def latest_generation(service: Service) -> Generation:
    """The rules and their version as one, so that a change cannot fall between reading the two."""
    if not service.history.version:
        raise Refusal(503, "the settings in force have not been read yet; try again in a moment", RETRY)
    return service.history.latest


def _settings_reply(service: Service, with_ids: bool) -> web.Response:
    generation = latest_generation(service)
    document = dict(generation.in_force.document)
    if "events" in document and not with_ids:
        document["events"] = {key: value for key, value in document["events"].items() if key != "ignore_users"}
    return json_reply(document, headers={"ETag": f'"{generation.number}"'})


async def _propose(service: Service, change: Change) -> Outcome:
    with or_retry():
        try:
            return await service.propose(change)
        except Refused as refusal:
            problems = msgspec.to_builtins(refusal.problems)
            raise Refusal(_STATUSES[refusal.kind], str(refusal), kind=refusal.kind, problems=problems) from None
        except RecursionError:
            raise InputError("the settings are nested too deeply") from None


def _version_matched(request: web.Request) -> int | None:
    """None for any. A weak tag will do, since proxies that compress weaken ours."""
    if "If-Match" not in request.headers:
        raise Refusal(428, "send the ETag of GET /settings as If-Match, so that you overwrite nobody's change")
    tag = request.headers["If-Match"].strip().removeprefix("W/").strip('"')
    if tag == "*":
        return None
    if not (tag.isdecimal() and len(tag) < 19):
        raise Refusal(412, "If-Match is not the ETag of GET /settings")
    return int(tag)


def _with_options(request: web.Request, patch: Patch, version: int | None) -> Change:
    """A mistyped `dry_run` must not make the change."""
    for name in request.query:
        if name not in _PATCH_OPTIONS:
            raise InputError(f"there is no parameter {name[:40]!r}{nearest(name, _PATCH_OPTIONS)}")
    try:
        return msgspec.convert({**request.query, "action": patch, "if_version": version}, Change, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"a parameter is wrong: {error}") from None
