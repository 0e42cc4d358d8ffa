"""OpenFeature's remote evaluation protocol, OFREP: https://github.com/open-feature/protocol

A pool is an object flag whose value is `/draw`'s answer.
"""

from typing import Any

import msgspec
import orjson
from aiohttp import web

from stream_app.errors import InputError
from stream_app.web.draw.samplers import Samplers, check_visitor
from stream_app.web.pools import pool_of
from stream_app.web.replies import Refusal, entity_tag, json_reply, unless_known
from stream_app.web.service import Service

_FLAGS = "/ofrep/v1/evaluate/flags"


class _Request(msgspec.Struct):
    context: dict[str, Any] | None = None


class _Question(msgspec.Struct):
    """What we read of a context, besides its variates. Where several pools are asked, a table goes by pool.

    Every flag shares the context, so `keep` and `eligible` may be there for another, and then have any type.
    """

    visitor: str | int = msgspec.field(name="targetingKey")
    keep: Any = None
    eligible: Any = None


class _Failure(Exception):
    def __init__(self, code: str, details: object) -> None:
        self.body = {"errorCode": code, "errorDetails": str(details)}
        self.status = 404 if code == "FLAG_NOT_FOUND" else 400


def routes(service: Service, samplers: Samplers) -> list[web.RouteDef]:
    async def evaluate(pool: str, question: _Question, context: dict[str, Any]) -> dict[str, Any]:
        try:
            ready = await samplers.of(pool)
        except Refusal as refusal:
            raise _Failure("FLAG_NOT_FOUND", refusal.message) from None
        declared = service.rules.pool(pool).context
        # A context may hold anything that other flags target, such as an address, and the impression must not.
        variates = {name: context[name] for name in declared if isinstance(context.get(name), str | int | float)}
        eligible = question.eligible.get(pool) if isinstance(question.eligible, dict) else question.eligible
        keep = question.keep.get(pool) if isinstance(question.keep, dict) else question.keep
        lines = list(map(str, eligible)) if isinstance(eligible, list) else None
        page = ready.answer(str(question.visitor), variates, lines, keep)
        metadata = {"version": page["version"], "holdout": page["holdout"]}
        return {"key": pool, "value": page, "reason": "SPLIT", "variant": "|".join(page["lines"]), "metadata": metadata}

    async def single(request: web.Request) -> web.Response:
        pool = pool_of(request)
        try:
            return json_reply(await evaluate(pool, *await _read(request)))
        except _Failure as failure:
            return json_reply({"key": pool, **failure.body}, failure.status)

    async def bulk(request: web.Request) -> web.Response:
        try:
            question, context = await _read(request)
        except _Failure as failure:
            return json_reply(failure.body, failure.status)
        # Only declared pools: anyone with the write key can make up thousands of others.
        pools = [pool for pool in sorted(service.rules.pools) if service.board.snapshot(pool)]
        flags = [await evaluate(pool, question, context) for pool in pools]
        # Without the token and the impression, which are dated anew each time.
        lasting = [(flag["value"]["visitor"], flag["value"]["properties"], flag["value"]["text"]) for flag in flags]
        return unless_known(request, entity_tag(orjson.dumps(lasting)), json_reply({"flags": flags}))

    # Some providers leave a slash in a flag's key as it is.
    return [web.post(_FLAGS, bulk), web.post(f"{_FLAGS}/{{pool:.+}}", single)]


async def _read(request: web.Request) -> tuple[_Question, dict[str, Any]]:
    try:
        context = msgspec.convert(orjson.loads(await request.read() or b"{}"), _Request).context or {}
        if context.get("targetingKey") in (None, ""):
            raise _Failure("TARGETING_KEY_MISSING", "the context needs a `targetingKey`: the visitor's id")
        question = msgspec.convert(context, _Question)
        check_visitor(str(question.visitor))
    except orjson.JSONDecodeError as error:
        raise _Failure("PARSE_ERROR", f"the body is not JSON: {error}") from None
    except web.HTTPRequestEntityTooLarge as error:
        raise _Failure("INVALID_CONTEXT", error.text) from None
    except (msgspec.ValidationError, InputError) as error:
        raise _Failure("INVALID_CONTEXT", error) from None
    return question, context
