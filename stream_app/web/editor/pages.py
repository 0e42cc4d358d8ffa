"""Puts the editor's pages together."""

from collections.abc import Mapping
from functools import partial
from secrets import token_hex
from typing import NamedTuple
from urllib.parse import urlencode

from stream_app.changes.history import History
from stream_app.changes.labels import AIMS, LABELS, REWARDS, UNITS, in_percent
from stream_app.changes.proposal import Entry
from stream_app.changes.trail import Act
from stream_app.names import composed
from stream_app.stages.generations import Generation
from stream_app.web.board import Board
from stream_app.web.dashboard.templating import STYLE, asset, environment
from stream_app.web.editor.draft import Draft
from stream_app.web.editor.edits import fingerprint, goal_fields
from stream_app.web.editor.forms import Form
from stream_app.web.editor.saving import changes_of
from stream_app.web.service import Health
from stream_app.wording.advice import advice_on
from stream_app.wording.gains import page_gain
from stream_app.wording.verdicts import statement_on, statements

_CHANGES_A_PAGE = 50


class Request(NamedTuple):
    page: str
    query: Mapping[str, str]
    form: Form


def render(
    request: Request, generation: Generation, history: History, acts: list[Act], board: Board, health: Health
) -> tuple[int, bytes]:
    """Its HTTP status, and its HTML."""
    (page, query, form), now = request, health.now
    name = composed(query.get("name", "")) if page != "new" else ""
    pool, entries = Draft(name, generation, history, board), history.entries(now)
    is_missing = page in ("pool", "ship", "next", "site") and not pool.exists
    listed: list[Act | Entry] = [act for act in acts if not name or act.pool in ("", name)]
    listed += [entry for entry in entries if not name or entry.touches(name)]
    listed.sort(key=lambda each: -each.time)
    template = environment(__package__).get_template("missing.html" if is_missing else f"edit-{page}.html")
    html = template.render(
        styles=[STYLE, asset(__package__, "editor.css")],
        script=asset(__package__, "editor.js"),
        nonce=token_hex(8),
        page=page,
        query=query,
        sent=form,
        pool=pool,
        link=partial(_link, name),
        fingerprint=partial(fingerprint, pool),
        goal=goal_fields(pool.settings),
        labels={key: label.name for key, label in LABELS.items()},
        in_percent=in_percent,
        rewards=REWARDS,
        aims=AIMS,
        units={unit: word for unit, (word, _) in UNITS.items()},
        statements=statements,
        statement_on=statement_on,
        advice=pool.weights and advice_on(pool.weights),
        gain=pool.weights and page_gain(pool.weights),
        entries=listed if "all" in query else listed[:_CHANGES_A_PAGE],
        entry_count=len(listed),
        next_phase=generation.timeline(name).phases[-1].number + 1,
        version=generation.number,
        changes_of=partial(changes_of, pool=name),
        saved=next((entry for entry in entries if str(entry.version) == query.get("saved")), None),
        now=now,
        refused=health.refused["origin"].origin if "origin" in health.refused else "",
    )
    return 404 if is_missing else 422 if form.errors and not form.needs_consent else 200, html.encode()


def _link(pool: str, page: str, **more: object) -> str:
    """Relative, so that it works under a proxy's prefix."""
    query = {"pool" if page == "../" else "name": pool} if pool else {}
    return f"{page}?{urlencode(query | more)}".rstrip("?")
