"""Someone presses any button of a page, often a stale one, having typed anything."""

import random
from html.parser import HTMLParser
from urllib.parse import urlencode

import pytest

from tests.web.serving import call, serving_folder

NAME = 'a/b "é" & c.d'
LINES = {"a": {"text": "One"}, "b.c": {"text": "Two"}, "d e": {}, "old": {"retired": True}}
SLOTS = {"top": {"lines": ["a"]}, "rest": {"lines": ["b.c", "d e"], "pick": 2}}
SHAPES = {
    "slots": {"pools": {NAME: {"lines": LINES, "slots": SLOTS}}},
    "no slots": {"pools": {NAME: {"lines": LINES, "pick": 2}}},
    "no lines": {"pools": {NAME: {}}},
    "inherited": {"defaults": {"lines": LINES, "control": ["a"], "outcomes": ["x"]}, "pools": {NAME: {"after": "1d"}}},
}
TYPED = ["", " ", "3", "0", "-1", "2,5", "1e400", "nan", "٣", "9" * 30, "2026-03-04", "0001-01-01", "4.3.2026", "One"]
TYPED += ["🙂", "e\u0301", "a\r\nb", "a\x00b", "<b>", "{0}%s", "x" * 600, "字" * 60]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.forms, self.alerts, self.focuses = [], 0, 0
        self.feed(html.decode())

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.alerts += attributes.get("role") == "alert"
        self.focuses += "autofocus" in attributes
        if tag == "form":
            self.forms.append((attributes["action"], []))
        elif tag in ("input", "textarea", "select", "button") and "name" in attributes:
            self.forms[-1][1].append(attributes | {"tag": tag})
        elif tag == "option" and "selected" in attributes:
            self.forms[-1][1][-1]["value"] = attributes["value"]


def filled(fields, draw):
    for field in fields:
        name, value = field["name"], field.get("value", "")
        if field.get("type") in ("radio", "checkbox"):
            yield from [(name, value)] if draw.random() < 0.7 else []
        elif field.get("type") == "hidden" or field["tag"] in ("select", "button"):
            yield name, value
        elif draw.random() < 0.35:
            yield name, draw.choice(TYPED)
        else:
            yield name, value or (f"Words {draw.random()}" if name != "day" else "2026-03-05")


@pytest.mark.parametrize("steps", [12, pytest.param(300, marks=pytest.mark.soak)])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_form_is_saved_or_is_refused_with_a_reason_and_changes_nothing(tmp_path, shape, steps):
    draw, pages, statuses = random.Random(shape), [], set()
    with serving_folder(tmp_path, SHAPES[shape]) as (url, service):
        for _ in range(steps):
            query = urlencode({"name": NAME, "line": draw.choice(list(LINES))})
            answer = call(f"{url}/edit/{draw.choice(['pool'] * 6 + ['ship', 'history', 'new'])}?{query}")
            assert answer.status in (200, 404)
            pages.append(Page(answer.body))
            if not (forms := draw.choice(pages[-3:]).forms):
                continue
            (action, fields), before = draw.choice(forms), service.history.version
            answer = call(f"{url}/edit/{action}", urlencode(list(filled(fields, draw))).encode())
            statuses.add(answer.status)
            if answer.status == 303:
                assert call(f"{url}/edit/{answer.headers['Location']}").status == 200
            else:
                pages.append(page := Page(answer.body))
                # To add or pin a line in a shipped pool leads to the form of the next phase.
                has_reason = (page.alerts and page.focuses) or b"seen only in a new phase" in answer.body
                assert answer.status in (200, 422) and has_reason, (fields, answer.body[-300:])
                assert service.history.version == before
    assert {303, 422} <= statuses


@pytest.mark.parametrize(
    ("defaults", "made"),
    [
        ({}, {"slots": {"top": {"lines": ["go", "go-2", "line"]}}}),
        ({"pick": 2}, {}),
        (
            {"lines": {"a": {}}, "control": ["a"]},
            {"slots": {"top": {"lines": ["go", "go-2", "line"]}}, "control": ["go"]},
        ),
    ],
)
def test_a_new_pool_fits_the_defaults_and_states_only_what_differs(tmp_path, defaults, made):
    form = {"action": "create", "name": " new ", "slot": "top", "lines": "Go\r\n\r\nGo!\r\n🙂", "reward": "sum"}
    with serving_folder(tmp_path, {"defaults": defaults}) as (url, service):
        call(f"{url}/edit/new", urlencode(form | {"window": "14", "unit": "d", "holdout": "2,5"}).encode())
        lines = {"go": {"text": "Go"}, "go-2": {"text": "Go!"}, "line": {"text": "🙂"}}
        table = service.rules.document["pools"]["new"]
    assert {key: value for key, value in table.items() if value} == {"lines": lines, "holdout": 0.025, **made}
