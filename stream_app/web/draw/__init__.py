"""The sampler, for callers that are not Python."""

from aiohttp import web

from stream_app.web.draw import cookies, openfeature, pages
from stream_app.web.draw.samplers import Samplers
from stream_app.web.service import Service


def routes(service: Service, samplers: Samplers) -> list[web.RouteDef]:
    return [*pages.routes(service, samplers), *openfeature.routes(service, samplers), *cookies.routes()]
