"""`POST /cookies` sets the client's cookies again, by header, since Safari cuts short those that a script has set.

A browser sends them only where the service is on the site's own address, and has them only after consent.
"""

import re

from aiohttp import web

from stream_app.errors import InputError

# Never the answer on consent: this reply could overtake a refusal.
_OURS = re.compile(r"(?:^|; )(stream_app_(?:visitor|page_[\w.%!~*'()-]+)=[\w.-]{1,1024})(?=;|$)", re.ASCII)
_DOMAIN = re.compile(r"[A-Za-z0-9_.-]{1,253}")
# As in javascript/visitors.ts.
_ATTRIBUTES = "; Path=/; SameSite=Lax; Max-Age=34560000"


def routes() -> list[web.RouteDef]:
    async def renew(request: web.Request) -> web.Response:
        if (domain := request.query.get("domain")) and not _DOMAIN.fullmatch(domain):
            raise InputError("write `domain` like example.com")
        attributes = _ATTRIBUTES + (f"; Domain={domain}" if domain else "")
        cookies = _OURS.findall("; ".join(request.headers.getall("Cookie", ())))
        return web.Response(status=204, headers=[("Set-Cookie", cookie + attributes) for cookie in cookies])

    return [web.post("/cookies", renew)]
