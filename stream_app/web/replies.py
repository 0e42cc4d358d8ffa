"""Answers in JSON. An error is an object whose `error` is one sentence."""

import orjson
from aiohttp import web


class Refusal(Exception):
    """Raise it in any handler to answer with this status."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        self.status, self.message, self.headers = status, message, headers

    def reply(self) -> web.Response:
        # A message may quote a header's bytes, which need not be UTF-8.
        return json_reply({"error": self.message.encode(errors="replace").decode()}, self.status, self.headers)


def json_reply(value: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    body = orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")
