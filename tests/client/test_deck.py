"""The deck, and the JavaScript client on a server."""

import json
from collections import Counter
from urllib.parse import urlsplit

import numpy as np
import pytest

from stream_app import Pipeline
from stream_app.client import Sampler
from stream_app.client.deck import made_up_visitor
from tests.client.node import Node, node
from tests.client.records import changed, favouring, record_of
from tests.model.traffic import DEVICES, ids
from tests.waiting import eventually
from tests.web.serving import KEYS, WRITE_KEY, serving_folder

VISITORS = 100_000
# Deals two decks to the same visitors, and counts each pair of pages.
COUNTING = """
const [one, other] = await Promise.all(input.decks.map((fallback) => follow({ url: "", pool: "", fallback })));
const counts = {};
for (let number = 0; number < input.visitors; number++) {
  const pages = [one, other].map((sampler) => sampler.draw(`${input.prefix}${number}`, { context: input.context }));
  const key = pages.map((page) => `${+page.holdout} ${page.lines.join(" ")}`).join("/");
  counts[key] = (counts[key] ?? 0) + 1;
}
return counts;
"""


def uneven(seed, **table):
    rng, record = np.random.default_rng(seed), record_of(context=DEVICES, **table)
    odds = {line["id"]: {"score": rng.normal(), "spread": rng.random() + 0.2} for line in record["lines"]}
    groups = [
        {"values": [value], "score": rng.normal(size=3).tolist(), "spread": [1, 1, 1]} for value in ("mobile", "other")
    ]
    segments = {"chance": 1, "variates": ["device"], "lines": [0, 1, 2], "groups": groups}
    return changed(changed(record, **odds), h2={"least_share": 0.1}) | {"segments": segments}


def laid_out(deck, hand=0):
    pages, places = deck["hands"][hand].values()
    return [[deck["lines"][at]["id"] for at in pages[place]] for place in places]


@pytest.mark.parametrize("eligible", [None, ["h1", "h2", "p3"]])
def test_each_place_has_the_samplers_page(eligible):
    sampler = Sampler(changed(uneven(0, holdout=0), p2={"pinned": True}) | {"uniform_share": 0})
    deck = sampler.deck(eligible)
    for device, hand in (("desktop", 0), ("mobile", deck["segments"]["0"])):
        drawn = [sampler.draw(made_up_visitor(number), {"device": device}, eligible).lines for number in range(1_000)]
        assert laid_out(deck, hand)[:1_000] == drawn


@pytest.mark.parametrize(
    ("prefix", "device", "control"), [("", "mobile", ["h1", "p1", "p2"]), ("visitor-", "tv", None)]
)
def test_the_clients_shares_are_the_samplers_and_two_pools_are_independent(prefix, device, control):
    record, context = uneven(1, holdout=0.2, control=control), {"device": device}
    decks = [Sampler(record | {"pool": pool}).deck() for pool in ("landing", "pricing")]
    counts = node(COUNTING, decks=decks, visitors=VISITORS, prefix=prefix, context=context)
    shares, first, second = Counter(), Counter(), Counter()
    for pair, count in counts.items():
        one, other = pair.split("/")
        shares.update(dict.fromkeys(one.split(), count / VISITORS))
        first[one] += count / VISITORS
        second[other] += count / VISITORS
    expected = Sampler(record | {"pool": "landing"}).probabilities(context)
    assert {line: shares[line] for line in expected} == pytest.approx(expected, abs=0.01)
    assert shares["1"] == pytest.approx(0.2, abs=0.004)
    for one in first:
        for other in second:
            both = first[one] * second[other] * VISITORS
            assert abs(counts.get(f"{one}/{other}", 0) - both) < 4.5 * both**0.5 + 3


def test_both_samplers_draw_for_the_context_that_intake_reads():
    declared = ["Mobile", "Straße", "café", "tv", "TV", "none", "true", "Other"]
    given = ["mobile", " MOBILE.", "ｍobile", "STRASSE", "CAFE\u0301", "tv", "TV", "Tv", None, True, "other", "watch"]  # noqa: RUF001
    expected = ["Mobile"] * 3 + ["Straße", "café", "tv", "TV", "other", "other", "true", "Other", "other"]
    lines, learned = [*declared, "other"], []
    pool = {"context": {"device": declared}, "slots": {"headline": {"lines": lines}}, "holdout": 0}
    pipeline = Pipeline({"pools": {"landing": pool}}, on_observation=learned.append)
    # Each context is sure to get the line of its own name.
    groups = [{"values": [at], "score": [9 * (at == each) for each in lines], "spread": [0] * 9} for at in lines]
    segments = {"chance": 1, "variates": ["device"], "lines": list(range(9)), "groups": groups}
    sampler = Sampler(pipeline.snapshot("landing") | {"segments": segments, "uniform_share": 0})
    pages = [sampler.draw(number, {"device": device}) for number, device in enumerate(given)]
    assert [page.lines[0] for page in pages] == expected

    program = """
    const sampler = await follow({ url: "", pool: "", fallback: input.deck });
    return input.given.map((device) => sampler.draw("v1", { context: { device } }).lines[0]);
    """
    assert node(program, deck=sampler.deck(), given=given) == expected

    pipeline.feed([page.impression(time="2026-03-04") for page in pages])
    pipeline.advance("2026-04-01")
    assert sorted((each["lines"][0], each["context"]["device"]) for each in learned) == sorted(
        (each, each) for each in expected
    )


def test_a_line_gets_its_least_share_whatever_its_score():
    record = changed(
        favouring(record_of(holdout=0), "h1", "p1", "p2"), h2={"least_share": 0.1}, p4={"least_share": 0.02}
    )
    found = Sampler(record).probabilities(visitors=10_000)
    assert [found[line] for line in ("h1", "h2", "h3", "p4")] == pytest.approx([0.9, 0.1, 0, 0.02], abs=0.008)
    assert Sampler(changed(record, h3={"pinned": True})).probabilities(visitors=300)["h3"] == 1


def test_a_slightly_different_snapshot_changes_few_places():
    record = uneven(2)
    nudged = changed(record, h1={"score": record["lines"][0]["score"] + 0.02}) | {"version": 2}
    before, after = (laid_out(Sampler(each).deck()) for each in (record, nudged))
    assert 0 < np.mean([one != other for one, other in zip(before, after, strict=True)]) < 0.02


def test_the_floor_reaches_every_line_of_a_wide_pool():
    deck = Sampler(favouring(record_of(slots={"all": {"lines": ids(1_000)}}), "l000")).deck()
    assert laid_out(deck) == [["l000"]]
    assert len(deck["hands"][deck["uniform"]["hand"]]["pages"]) == 1_000


def test_hands_that_had_to_be_short_reach_every_line_over_time(monkeypatch):
    monkeypatch.setattr("stream_app.client.deck._MOST_PICKS", 1)
    record = record_of(slots={"all": {"lines": ids(200)}})
    dealt = [{line for (line,) in laid_out(Sampler(record | {"version": each}).deck())} for each in range(10)]
    assert len(dealt[0]) < len(set().union(*dealt)) == 200


def test_a_deck_tells_no_weight():
    record = uneven(3)
    rescaled = {
        line["id"]: {key: 4 * line[key] for key in ("score", "spread")} | {"weight": 9} for line in record["lines"]
    }
    plain = {"segments": None, "mean_reward": 5}
    assert json.dumps(Sampler(record | {"segments": None}).deck()) == json.dumps(
        Sampler(changed(record, **rescaled) | plain).deck()
    )


def with_line(line):
    return {"pools": {"café/home": {"lines": {"a": {"retired": True}, line: {}}}}}


def test_it_draws_with_no_request_follows_updates_and_outlasts_an_outage(tmp_path):
    program = """
    let requests = 0;
    const fetched = fetch;
    globalThis.fetch = (...request) => (requests++, fetched(...request));
    const calm = await follow(input.service);
    for (let number = 0; number < 1000; number++) calm.draw(number);
    calm.close();
    const seen = [requests];
    const sampler = await follow({ ...input.service, every: 40 });
    await pause();
    await until(() => sampler.error);
    const page = sampler.draw("v1");
    const sending = send(input.service, page.impression);
    const late = await follow({ ...input.service, every: 40 });
    seen.push(page.lines, late.draw("v1"));
    await pause();
    await until(() => sampler.deck.lines[0].id === "b" && late.deck);
    return [...seen, sampler.draw("v1", { keep: page.token }).lines, sampler.error, await sending, warnings.length];
    """
    with serving_folder(tmp_path / "first", with_line("a"), **KEYS) as (url, _):
        running = Node(program, service={"url": url, "key": WRITE_KEY, "pool": "café/home"})
        running.paused()
    with running:
        running.resume()
        running.paused()
        with serving_folder(tmp_path / "second", with_line("b"), bind=urlsplit(url).netloc, **KEYS) as (_, service):
            running.resume()
            assert running.result() == [1, ["a"], None, ["b"], None, True, 2]
            eventually(lambda: service.board.account()["read"] == 1)


def test_a_server_keeps_its_visitors_in_cookies_and_is_told_of_its_mistakes(tmp_path):
    program = """
    const sampler = await follow({ ...input.service, domain: "https://example.com" });
    const first = sampler.visit({ url: "/", headers: { cookie: "stream_app_visitor=undefined", "user-agent": "Bot" } });
    const cookie = `other=1; ${first.cookies.map((each) => each.split(";")[0]).join("; ")}`;
    const again = sampler.visit(new Request("http://localhost/", { headers: { cookie } }));
    const preview = sampler.visit({ url: "/?preview.caf%C3%A9%2Fhome=a", headers: { cookie } });
    await follow({ ...input.service, key: "mistyped" });
    await follow({ ...input.service, eligible: ["a", "b"] });
    const sent = [];
    for (const event of [preview.page.impression, { type: "link", user: 1 }])
      sent.push(await send(input.service, event));
    try { sampler.draw(undefined); } catch (error) { warnings.push(error.message); }
    return { first, again, preview, sent, warnings };
    """
    with serving_folder(tmp_path, with_line("a"), **KEYS) as (url, _):
        found = node(program, service={"url": f"{url}/", "key": WRITE_KEY, "pool": "café/home"})
    first, preview = found["first"], found["preview"]
    assert first["page"]["visitor"] != "undefined" and first["page"]["impression"]["user_agent"] == "Bot"
    assert len(first["cookies"]) == 2 and found["again"]["cookies"] == first["cookies"]
    assert "Domain" not in first["cookies"][0]
    assert (preview["page"]["preview"], preview["cookies"], found["sent"]) == (True, [], [False, False])
    causes = ["`domain` is ignored", "write key", "names 'b'", "visitor", "'undefined'"]
    for warning, cause in zip(found["warnings"], causes, strict=True):
        assert cause in warning
