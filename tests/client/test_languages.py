"""Python, JavaScript and the manual's recipe in Go agree page for page, with each other and with the test vectors."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from stream_app.client import Sampler
from stream_app.policy.hashing import key_of, mix
from tests.client.node import node
from tests.client.vectors import NOW, VECTORS, any_case, any_question, any_record
from tests.deploy.tools import tool
from tests.manual import DOCS, page_text

DRAWING = """
const sampler = await follow({ url: "", pool: "", every: 1e9 });
sampler.close();
Date.now = () => input.now;
return input.cases.map(({ policy, draws }) => {
  sampler.policy = policy;
  return draws.map(({ visitor, context, eligible, keep }) => sampler.draw(visitor, { context, eligible, keep }));
});
"""
PUBLISHED = json.loads(VECTORS.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def cases():
    return PUBLISHED + [any_case(np.random.default_rng(seed), 60, 9 if seed % 4 else 60) for seed in range(100, 200)]


def as_in_vectors(impression):
    drawn = {key: impression.get(key, []) for key in ("holdout", "lines", "propensities")}
    return drawn | ({"overall": True} if impression.get("overall") else {})


def test_python_draws_the_published_pages():
    for case in PUBLISHED:
        sampler = Sampler(case["policy"])
        for draw in case["draws"]:
            page = sampler.draw(draw["visitor"], draw["context"], draw["eligible"])
            assert as_in_vectors(page.impression()) == draw["page"]


def test_the_manuals_example_is_right():
    key = key_of("v1", 7)
    stated = re.search(r"has the key (\d+)\..*?roll\s+(\d+) and (\d+)", page_text("policy.md"), re.S).groups()
    assert list(map(int, stated)) == [key, mix(key, 10), mix(key, 11)]


def test_javascript_draws_the_same_pages(cases):
    for case, pages in zip(cases, node(DRAWING, cases=cases, now=NOW), strict=True):
        assert [as_in_vectors(page["impression"]) for page in pages] == [draw["page"] for draw in case["draws"]]


def test_go_draws_the_same_pages(cases, tmp_path):
    files = [
        shutil.copy(each, tmp_path)
        for each in (DOCS / "example-go/sampler.go", Path(__file__).with_name("drawing_test.go"))
    ]
    (tmp_path / "vectors.json").write_text(json.dumps(cases))
    done = subprocess.run([*tool("go"), "test", *files], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_javascript_keeps_and_mends_pages_as_python_does():
    cases, expected = [], []
    for rng in map(np.random.default_rng, range(60)):
        first, later = Sampler(record := any_record(rng)), Sampler(other := any_record(rng) | {"salt": record["salt"]})
        cases.append({"policy": later.policy, "draws": []})
        for visitor in range(20):
            token = first.draw(visitor, *any_question(rng, record), time=NOW - visitor).token
            context, eligible = any_question(rng, other)
            cases[-1]["draws"].append({"visitor": visitor, "context": context, "eligible": eligible, "keep": token})
            page = later.draw(visitor, context, eligible, keep=token, time=NOW)
            expected.append((page.token, page.properties))
    drawn = node(DRAWING, cases=cases, now=NOW)
    assert [(page["token"], page["properties"]) for pages in drawn for page in pages] == expected


def test_what_release_2_saved_is_still_a_fallback():
    saved = json.loads(Path(__file__).with_name("saved_by_0.2.0.json").read_text())
    assert Sampler(saved["snapshot"]).probabilities(holdout=False) == pytest.approx(
        {"p1": 1} | dict.fromkeys(["h1", "h2", "h3", "p2", "p3", "p4"], 1 / 3), abs=1e-5
    )
    program = """
    const sampler = await follow({ url: "", pool: "", fallback: input.deck });
    return Array.from({ length: 200 }, (_, visitor) => sampler.draw(visitor));
    """
    deck, pages = saved["deck"], node(program, deck=saved["deck"])
    dealt = [deck["lines"][at]["id"] for place in deck["hands"][0]["places"] for at in deck["hands"][0]["pages"][place]]
    assert {tuple(page["lines"]) for page in pages if page["holdout"]} == {("h2", "p1", "p2")}
    for page in (page for page in pages if not page["holdout"]):
        assert page["propensities"] == pytest.approx([3 * dealt.count(line) / len(dealt) for line in page["lines"]])
