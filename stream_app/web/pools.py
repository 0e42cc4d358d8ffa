"""The routes that read what the pools have learned."""

from functools import partial

from aiohttp import web

from stream_app.errors import nearest
from stream_app.names import composed
from stream_app.stages.learn.stage import SnapshotKind
from stream_app.web.board import Board
from stream_app.web.replies import Refusal, entity_tag, json_reply, unless_known
from stream_app.web.service import Service

# aiohttp's own pattern refuses braces, which a name may have.
POOL_PATH = "/pools/{pool:[^/]+}"


def routes(service: Service) -> list[web.RouteDef]:
    async def pools(request: web.Request) -> web.Response:
        return json_reply({"pools": service.board.pools()})

    async def record(kind: SnapshotKind, request: web.Request) -> web.Response:
        body, headers = snapshot_of(service.board, pool_of(request), kind), {"Cache-Control": "private, no-cache"}
        response = web.Response(body=body, headers=headers, content_type="application/json")
        return unless_known(request, entity_tag(body), response)

    async def snapshots(request: web.Request) -> web.Response:
        board = service.board
        if "pool" in request.query:
            names = [composed(request.query["pool"])]
            snapshot_of(board, names[0])
        else:
            names = board.pools()
        lines = b"".join(record + b"\n" for record in board.snapshots(names))
        return web.Response(body=lines, content_type="application/x-ndjson")

    async def account(request: web.Request) -> web.Response:
        if (record := service.board.account()) is None:
            raise Refusal(503, "the account has not been published yet", {"Retry-After": "1"})
        return json_reply(record)

    return [
        web.get("/pools", pools),
        web.get(POOL_PATH, partial(record, "weights")),
        web.get(f"{POOL_PATH}/agent", partial(record, "agent")),
        web.get(f"{POOL_PATH}/history", partial(record, "history")),
        web.get("/snapshots", snapshots),
        web.get("/account", account),
    ]


def pool_of(request: web.Request) -> str:
    return composed(request.match_info["pool"])


def snapshot_of(board: Board, pool: str, kind: SnapshotKind = "weights", hint: bool = True) -> bytes:
    """Without `hint`, the refusal names no other pool."""
    if found := board.snapshot(pool, kind):
        return found
    advice = (hint and nearest(pool, board.pools())) or "; a pool has one once it is declared or a window has closed"
    raise Refusal(404, f"the pool {pool[:128]!r} has no snapshot{advice}")
