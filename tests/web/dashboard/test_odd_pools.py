"""Pools in odd mixes of settings can be shown at every age, on the page, in a report and in the terminal."""

import json
import random
import re

import pytest

from stream_app.cli.terminal_report import print_pool
from stream_app.web.dashboard import Addresses, Query
from stream_app.web.dashboard.page import live_page, report_page
from tests.web.scenes import Scene


@pytest.mark.parametrize("seed", range(12))
def test_no_figure_is_missing_or_undefined(seed, capsys):
    draw = random.Random(seed)
    lines = {f"l{at}": {} for at in range(draw.choice([1, 2, 5, 30]))}
    pool = {"window": draw.choice(["10s", "1d", "2d"]), "reward": draw.choice(["any", "sum", "max", "active_days"])}
    pool |= {"model": draw.choice(["plain", "adaptive", "adaptive"]), "holdout": draw.choice([0, 0.2, 1])}
    pool |= {"lines": lines, "pick": draw.randint(1, min(3, len(lines))), "learn_early": draw.random() < 0.7}
    pool |= draw.choice([{}, {"context": {"device": ["mobile", "desktop"]}}, {"watch": {"w": {"better": "lower"}}}])
    scale, offset, rate = draw.choice([1, 1e-9, 1e12, -5]), draw.choice([0, 1_000]), draw.choice([0, 0.3, 0.3, 1])

    def story(page, device, draw):
        return [{"type": "outcome", "value": scale * (offset + ("l0" in page))}] * (draw.random() < rate)

    scene = Scene({"pools": {"landing": pool}}, shards=1)
    for visitors in (0, 1, 150, 150, 150):
        overview = scene.drawn(1, visitors, story).overview
        print_pool(json.loads(scene.board.snapshot("landing")))
        pages = live_page(overview, Query(), Addresses())[1], report_page(scene.board, scene.rules, scene.now)
        text = re.sub(r"(?s)<(style|script|pre)\b.*?</\1>|<[^>]*>", " ", b"".join(pages).decode())
        text += capsys.readouterr().out
        assert re.findall(r"\b(?:nan|inf|UNSET)\b|None[%,]|[+-]None|“”", text) == []
        assert not re.search(rb'="[^"]*\b(nan|inf)\b', b"".join(pages))
