"""Puts the page together."""

from typing import Any
from urllib.parse import urlencode

from stream_app.settings.rules import Rules
from stream_app.web.board import Board
from stream_app.web.dashboard import Query
from stream_app.web.dashboard.health_panel import health_panel
from stream_app.web.dashboard.pool_view import Pool, pool_names
from stream_app.web.dashboard.templating import STYLE, asset, environment
from stream_app.web.overview import Overview
from stream_app.web.service import Health

POOLS_A_PAGE = 10
LINES_A_SLOT = 12
# A report lists every pool with its verdict, and shows the first ones in full, up to about this many lines.
REPORT_LINES = 3_000


def live_page(overview: Overview, query: Query) -> tuple[int, bytes]:
    """Its HTTP status, and its HTML."""
    names, sought = pool_names(overview), query.find.casefold()
    matching = [name for name in names if sought in name.casefold()]
    pages = max(1, -(-len(matching) // POOLS_A_PAGE))
    page = min(max(query.page, 1), pages)
    listed = matching[(page - 1) * POOLS_A_PAGE : page * POOLS_A_PAGE]
    chosen = [name for name in [query.pool] if name in names] if query.pool else listed[:1]
    pools = {name: Pool(overview, name) for name in {*listed, *chosen}}

    def link(**changes: Any) -> str:
        parts = {"find": query.find, "page": page, "pool": query.pool} | changes
        return "?" + urlencode({name: value for name, value in parts.items() if value and value != 1})

    missing = "" if chosen else query.pool
    html = _render(
        overview,
        live=True,
        pool_count=len(names),
        listed=[pools[name] for name in listed],
        shown=[pools[name] for name in chosen],
        most_lines=None if query.every_line else LINES_A_SLOT,
        searchable=len(names) > POOLS_A_PAGE or bool(query.find),
        find=query.find,
        page=page,
        pages=pages,
        link=link,
        missing=missing,
    )
    return 404 if missing else 200, html


def report_page(board: Board, rules: Rules, as_of: int) -> bytes:
    overview = Overview.of(rules, Health(now=as_of, clock=as_of), board)
    pools = [Pool(overview, name) for name in pool_names(overview)]
    pools.sort(key=lambda pool: (pool.name not in rules.pools, -pool.weights.observations - pool.windows.open))
    shown, room = [], REPORT_LINES
    for pool in pools:
        if room > 0:
            shown.append(pool)
            room -= max(len(pool.weights.lines), LINES_A_SLOT)
    return _render(overview, live=False, pool_count=len(pools), listed=pools, shown=shown, most_lines=None, missing="")


def _render(overview: Overview, **values: Any) -> bytes:
    health = health_panel(overview, values["live"])
    assets = {"style": STYLE, "script": asset(__package__, "refresh.js")}
    template = environment(__package__).get_template("page.html")
    return template.render(health=health, now=overview.health.now, **assets, **values).encode()
