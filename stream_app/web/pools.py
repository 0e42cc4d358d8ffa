"""The routes that read what the pools have learned."""

from unicodedata import normalize

from aiohttp import web
from xxhash import xxh3_64_hexdigest

from stream_app.errors import nearest
from stream_app.stages.learn import SnapshotKind
from stream_app.web.board import Board
from stream_app.web.replies import Refusal, json_reply
from stream_app.web.service import Service

# aiohttp's own pattern refuses braces, which a name may have.
POOL_PATH = "/pools/{pool:[^/]+}"


def routes(service: Service) -> list[web.RouteDef]:
    async def pools(request: web.Request) -> web.Response:
        return json_reply({"pools": service.board.pools()})

    async def weights(request: web.Request) -> web.Response:
        return _unless_known(request, snapshot_of(service.board, pool_of(request)))

    async def agent(request: web.Request) -> web.Response:
        return _unless_known(request, snapshot_of(service.board, pool_of(request), "agent"))

    async def snapshots(request: web.Request) -> web.Response:
        board = service.board
        if "pool" in request.query:
            names = [normalize("NFC", request.query["pool"])]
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
        web.get(POOL_PATH, weights),
        web.get(f"{POOL_PATH}/agent", agent),
        web.get("/snapshots", snapshots),
        web.get("/account", account),
    ]


def pool_of(request: web.Request) -> str:
    return normalize("NFC", request.match_info["pool"])


def snapshot_of(board: Board, pool: str, kind: SnapshotKind = "weights", hint: bool = True) -> bytes:
    """Without `hint`, the refusal names no other pool."""
    if found := board.snapshot(pool, kind):
        return found
    advice = (hint and nearest(pool, board.pools())) or "; a pool has one once it is declared or a window has closed"
    raise Refusal(404, f"the pool {pool[:128]!r} has no snapshot{advice}")


def _unless_known(request: web.Request, record: bytes) -> web.Response:
    # By content, since versions start again in a new data folder.
    tag = xxh3_64_hexdigest(record)
    headers = {"ETag": f'"{tag}"', "Cache-Control": "private, no-cache"}
    if any(known.value == tag for known in request.if_none_match or ()):
        return web.Response(status=304, headers=headers)
    return web.Response(body=record, headers=headers, content_type="application/json")
