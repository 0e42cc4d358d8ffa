"""Requests that carry a secret to the servers beside a cluster: for tokens, and for schemas."""

import ssl
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, HTTPSHandler, ProxyHandler, Request, build_opener

_REQUEST_SECONDS = 5
_ANSWER_BYTES = 8 << 20


class _NoRedirects(HTTPRedirectHandler):
    """The secret goes only where it was sent."""

    def redirect_request(self, *request: object) -> None:
        return None


def answer_to(request: Request, trust: ssl.SSLContext) -> tuple[int, bytes]:
    """The status and the body. It blocks, and raises `OSError` or `HTTPException` if there is no answer."""
    request.add_header("User-Agent", "stream-app")
    proxies = ProxyHandler(None if request.type == "https" else {})
    opener = build_opener(_NoRedirects, proxies, HTTPSHandler(context=trust))
    try:
        response = opener.open(request, timeout=_REQUEST_SECONDS)
    except HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.read(_ANSWER_BYTES)
