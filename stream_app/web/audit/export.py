"""`GET /export`: results by day and line, as the `export` command writes them."""

import asyncio
from typing import cast
from urllib.parse import quote

from aiohttp import web

from stream_app.changes.trail import Act
from stream_app.errors import InputError
from stream_app.files.export import Export
from stream_app.files.outputs import Format
from stream_app.names import composed
from stream_app.snapshots import read_history, read_weights
from stream_app.web.access import Access
from stream_app.web.audit.trail import add_to_trail
from stream_app.web.board import Board
from stream_app.web.callers import Right
from stream_app.web.pools import snapshot_of
from stream_app.web.service import Service

_TYPES = {"csv": "text/csv; charset=utf-8", "parquet": "application/vnd.apache.parquet"}


def route(service: Service, access: Access) -> web.RouteDef:
    # One at a time, since an export of every pool may be large.
    turn = asyncio.Lock()

    async def export(request: web.Request) -> web.Response:
        board, format = service.board.copy(), format_of(request)
        if pool := composed(request.query.get("pool", "")):
            snapshot_of(board, pool)
        await add_to_trail(service, Act.export("the daily results", pool, access.author(request, Right.READ)))
        async with turn:
            rows, body = await asyncio.to_thread(_table, board, [pool] if pool else board.pools(), format)
        return web.Response(body=body, headers=attachment(pool or "pools", format) | {"X-Rows": str(rows)})

    return web.get("/export", export)


def format_of(request: web.Request) -> Format:
    if (format := request.query.get("format", "csv").lower()) not in _TYPES:
        raise InputError(f"there is no format {format[:40]!r}; use csv or parquet")
    return cast(Format, format)


def attachment(name: str, format: Format) -> dict[str, str]:
    saved_as = f"attachment; filename*=UTF-8''{quote(name, safe='')}.{format}"
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return headers | {"Content-Type": _TYPES[format], "Content-Disposition": saved_as}


def _table(board: Board, pools: list[str], format: Format) -> tuple[int, bytes]:
    histories = (read_history(found) for pool in pools if (found := board.snapshot(pool, "history")))
    table = Export(histories, (read_weights(snapshot_of(board, pool)) for pool in pools))
    return len(table.rows), table.csv() if format == "csv" else table.parquet()
