"""What every page is built with. A page needs nothing but itself: its style, script and plots are inside it."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import NamedTuple, Protocol

import jinja2
from markupsafe import Markup

from stream_app.wording import formatting
from stream_app.wording.marking import plain, to_html

_FILTERS = ("ago", "chance", "counted", "day_name", "isolated", "moment", "percent", "relative", "span")


class Asset(NamedTuple):
    text: Markup
    hash: str
    """A page's policy allows its style and script by their hashes, so nothing that slipped into it could run."""


@cache
def asset(package: str, file: str) -> Asset:
    text = (files(package) / "templates" / file).read_text(encoding="utf-8")
    return Asset(Markup(text), b64encode(sha256(text.encode()).digest()).decode())


STYLE = asset(__package__, "style.css")


@cache
def environment(package: str) -> jinja2.Environment:
    """Finds templates in that package, and then in the dashboard."""
    made = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader(__package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.filters |= {name: getattr(formatting, name) for name in _FILTERS}
    made.filters |= {"count": "{:,}".format, "code": _with_code, "copy": _copy, "words": _words}
    return made


def refusal_page(status: int, message: str, is_editor: bool, pool: str) -> str:
    template, message = environment(__package__).get_template("refused.html"), formatting.sentence(message)
    return template.render(style=STYLE, status=status, message=message, is_editor=is_editor, pool=pool)


class _Line(Protocol):
    id: str
    text: str | None


def _copy(line: _Line) -> str:
    """With its emphasis and breaks, as visitors see it."""
    return Markup(to_html(line.text)) if line.text else line.id


def _words(line: _Line) -> str:
    return plain(line.text) if line.text else line.id


def _with_code(text: str) -> Markup:
    """Sets what stands between backticks as code. It is for our own words, never for users' text."""
    parts = text.split("`")
    return Markup().join(Markup("<code>{}</code>").format(part) if at % 2 else part for at, part in enumerate(parts))
