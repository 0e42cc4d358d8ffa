"""`GET /client.js`, and the tag that loads it into a page. `npm run build` makes both from javascript/."""

import html
import json
from collections.abc import Iterable
from importlib.resources import files
from urllib.parse import quote, urlencode

from aiohttp import web

from stream_app.settings.events import EventSettings, several
from stream_app.settings.pool import PoolSettings
from stream_app.web.replies import Document

_BUILT = files("stream_app.web") / "built"
# This `streamApp` is the one that stays in a browser too old for the code after it.
_SNIPPET = """\
<script>
{
  const options = { url: %s, pool: %s, key: %s };
  window.streamApp = () => {};
  %s
}
</script>"""


def routes() -> list[web.RouteDef]:
    source = (_BUILT / "client.js").read_bytes()
    module = Document(source, "text/javascript; charset=utf-8", "public, max-age=3600, stale-while-revalidate=86400")

    async def client(request: web.Request) -> web.Response:
        return module.reply(request)

    return [web.get("/client.js", client)]


def snippet(url: str, pool: str, key: str = "") -> str:
    """`url` is the service's address as browsers reach it, and `key` the write key."""
    code = (_BUILT / "tag.js").read_text(encoding="utf-8").strip()
    return _SNIPPET % (*map(_literal, (url.rstrip("/"), pool, key)), code)


def slot_markup(pool: PoolSettings) -> str:
    names = [f'="{html.escape(name)}"' for name, slot in pool.slots.items() for _ in range(slot.pick)]
    return "\n".join(f"<p data-copy-slot{name}>Your own copy</p>" for name in names or [""] * (pool.pick or 1))


def calls_for(pool: PoolSettings, events: EventSettings) -> str:
    """What a site has to log for this pool's goal and metrics."""
    goal = pool.outcomes or several(events.outcomes) or ["product_used"]
    valued = dict.fromkeys(goal, pool.reward in ("sum", "max"))
    for metric in pool.watch.values():
        valued |= {name: valued.get(name) or metric.reward in ("sum", "max") for name in metric.outcomes or ()}
    calls = [f'"outcome", {_literal(name)}{", { value: 1 }" * has_value}' for name, has_value in valued.items()]
    return "\n".join(f"streamApp({call});" for call in ('"link", userId', *calls))


def preview_query(pool: str, lines: Iterable[str]) -> str:
    """What to add to a page's address for it to show these lines, and log nothing."""
    return urlencode([(f"preview.{pool}", line) for line in lines], quote_via=quote)


def _literal(text: str) -> str:
    """Escaped, so that no name can end the script element."""
    return json.dumps(text).replace("<", "\\u003c")
