"""The probes. Anyone may learn the verdict, but only a reader the reason, which may name topics, hosts or paths."""

from functools import partial

from aiohttp import web

from stream_app.web.access import Access
from stream_app.web.callers import Right
from stream_app.web.replies import json_reply
from stream_app.web.service import Service


def routes(service: Service, access: Access, runner: str) -> list[web.RouteDef]:
    # By this the commands tell what, if anything of ours, listens at the address in their settings.
    headers = {"Server": f"stream-app {runner}".strip()}

    async def probe(question: str, request: web.Request) -> web.Response:
        health = service.health()
        if health.live and (question == "live" or health.ready):
            return json_reply({question: True}, 200, headers)
        reason = {"reason": health.reason} if access.allows(request, Right.READ) else {}
        return json_reply({question: False, **reason}, 503, headers)

    return [web.get(f"/health/{question}", partial(probe, question)) for question in ("live", "ready")]
