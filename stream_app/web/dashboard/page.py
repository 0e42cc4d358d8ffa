"""Puts the page together. It needs nothing but itself: its style, script and plots are inside it."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from stream_app.settings.rules import Rules
from stream_app.web import formatting
from stream_app.web.board import Board
from stream_app.web.dashboard import Query
from stream_app.web.dashboard.health_panel import health_panel
from stream_app.web.dashboard.pool_view import Pool, pool_names
from stream_app.web.overview import Overview
from stream_app.web.service import Health

POOLS_A_PAGE = 10
LINES_A_SLOT = 12
# A report lists every pool with its verdict, and shows the first ones in full, up to about this many lines.
REPORT_LINES = 3_000
_FILTERS = ("ago", "chance", "counted", "due", "moment", "percent", "span")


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
    return _template().render(health=health, now=overview.health.now, **values).encode()


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {name: getattr(formatting, name) for name in _FILTERS}
    environment.filters |= {"count": "{:,}".format, "code": _with_code}
    for name, file in (("style", "style.css"), ("script", "refresh.js")):
        text = (files(__package__) / "templates" / file).read_text(encoding="utf-8")
        # The page's policy allows these two by their hashes, so nothing that slipped into it could run or load.
        environment.globals[name] = Markup(text)
        environment.globals[f"{name}_hash"] = b64encode(sha256(text.encode()).digest()).decode()
    return environment.get_template("page.html")


def _with_code(text: str) -> Markup:
    """Sets what stands between backticks as code. It is for our own words, never for users' text."""
    parts = text.split("`")
    return Markup().join(Markup("<code>{}</code>").format(part) if at % 2 else part for at, part in enumerate(parts))
