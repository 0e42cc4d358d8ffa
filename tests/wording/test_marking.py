import html
import random
import re

import pytest

from stream_app.wording.marking import plain, to_html
from tests.client.node import node


@pytest.mark.parametrize(
    ("text", "marked"),
    [
        ("Ship *on Friday*.", "Ship <em>on Friday</em>."),
        ("**Free**\r\nfor *a\nyear*", "<strong>Free</strong><br>for <em>a<br>year</em>"),
        ("今すぐ*無料*で", "今すぐ<em>無料</em>で"),
        (r"\*not\* this", "*not* this"),
    ],
)
def test_emphasis_and_breaks(text, marked):
    assert to_html(text) == marked


@pytest.mark.parametrize("text", ["Free* and easy*", "2*3*4", "a * b * c", "*Terms apply", "***", "f**k", "5* or 4*"])
def test_stars_that_copy_already_has_stay(text):
    assert to_html(text) == plain(text) == text


def test_no_text_makes_other_markup_and_javascript_agrees():
    pieces = [
        "*",
        "*",
        "**",
        "\\",
        " ",
        "\n",
        "\r\n",
        "\u00a0",
        "a",
        "_",
        "é",
        "😀",
        "<script>",
        "&lt;",
        '"',
        "'",
        "<br>",
    ]
    rng = random.Random(0)
    texts = ["".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(5_000)]
    marked = list(map(to_html, texts))
    assert sum("<em>" in each for each in marked) > 100
    for text, each in zip(texts, marked, strict=True):
        words = re.sub("</?(em|strong)>", "", each).replace("<br>", " ")
        assert not re.search("[<>\"']", words) and html.unescape(words) == plain(text)
    assert node("return input.texts.map((await import('stream-app-client')).html)", texts=texts) == marked
