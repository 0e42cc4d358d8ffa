"""Puts the page together."""

from typing import Any
from urllib.parse import urlencode

from stream_app.settings.rules import Rules
from stream_app.web.board import Board
from stream_app.web.dashboard import Addresses, Query
from stream_app.web.dashboard.health_panel import health_panel
from stream_app.web.dashboard.pool_view import LINES_A_SLOT, ListedPool, PoolView, pool_names
from stream_app.web.dashboard.templating import STYLE, asset, environment
from stream_app.web.overview import Overview
from stream_app.web.service import Health

POOLS_A_PAGE = 10
# A report lists every pool with its verdict, and shows the first ones in full, up to about this many lines.
REPORT_LINES = 3_000


def live_page(overview: Overview, query: Query, addresses: Addresses) -> tuple[int, bytes]:
    """Its HTTP status, and its HTML."""
    names, sought = pool_names(overview), query.find.casefold()
    matching = [name for name in names if sought in name.casefold()]
    pages = max(1, -(-len(matching) // POOLS_A_PAGE))
    page = min(max(query.page, 1), pages)
    on_page = matching[(page - 1) * POOLS_A_PAGE : page * POOLS_A_PAGE]
    chosen = [name for name in [query.pool] if name in names] if query.pool else on_page[:1]
    pools = {name: ListedPool(overview, name) for name in {*on_page, *chosen}}
    shown = [PoolView(overview, pools[name], query, addresses) for name in chosen]
    state = {"find": query.find, "page": page, "pool": chosen[0] if chosen else query.pool, "site": query.site}

    def link(**changes: Any) -> str:
        return "?" + urlencode({name: value for name, value in (state | changes).items() if value and value != 1})

    view = {"lines": "all" * query.every_line, "search": query.search, "line": query.line}
    missing = "" if chosen else query.pool
    html = _render(
        overview,
        pool_count=len(names),
        listed=[pools[name] for name in on_page],
        shown=shown,
        searchable=len(names) > POOLS_A_PAGE or bool(query.find),
        query=query,
        addresses=addresses,
        page=page,
        pages=pages,
        link=link,
        again=link(**view),
        missing=missing,
    )
    return 404 if missing else 200, html


def report_page(board: Board, rules: Rules, as_of: int) -> bytes:
    overview = Overview.of(rules, Health(now=as_of, clock=as_of), board, live=False)
    pools = [ListedPool(overview, name) for name in pool_names(overview)]
    pools.sort(key=lambda pool: (pool.name not in rules.pools, -pool.weights.observations - pool.windows.open))
    shown, room, query = [], REPORT_LINES, Query(every_line=True)
    for pool in pools:
        if room > 0:
            shown.append(PoolView(overview, pool, query, Addresses()))
            room -= max(len(pool.weights.lines), LINES_A_SLOT)
    return _render(overview, pool_count=len(pools), listed=pools, shown=shown, query=query, link=None, missing="")


def _render(overview: Overview, **values: Any) -> bytes:
    values |= {"style": STYLE, "script": asset(__package__, "refresh.js"), "health": health_panel(overview)}
    values |= {"now": overview.health.now, "live": overview.live, "editable": overview.health.editable}
    return environment(__package__).get_template("page.html").render(values).encode()
