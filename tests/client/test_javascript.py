"""The JavaScript client on a server."""

from urllib.parse import urlsplit

from stream_app import Pipeline
from stream_app.client import Sampler
from tests.client.node import Node, node
from tests.client.records import record_of
from tests.waiting import eventually
from tests.web.serving import KEYS, WRITE_KEY, serving_folder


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
    sampler = Sampler(record_of(**pool) | {"segments": segments, "uniform_share": 0})
    pages = [sampler.draw(number, {"device": device}) for number, device in enumerate(given)]
    assert [page.lines[0] for page in pages] == expected

    program = """
    const sampler = await follow({ url: "", pool: "", fallback: input.policy });
    return input.given.map((device) => sampler.draw("v1", { context: { device } }).lines[0]);
    """
    assert node(program, policy=sampler.policy, given=given) == expected

    pipeline.feed([page.impression(time="2026-03-04") for page in pages])
    pipeline.advance("2026-04-01")
    assert sorted((each["lines"][0], each["context"]["device"]) for each in learned) == sorted(
        (each, each) for each in expected
    )


def with_line(line):
    return {"pools": {"café/home": {"lines": {"a": {"retired": True}, line: {}}}}}


def test_an_overtaken_request_neither_begins_nor_ends_an_outage():
    program = """
    const waiting = [];
    const unchanged = () => new Response(null, { status: 304 });
    globalThis.fetch = async () => unchanged();
    const sampler = await follow({ url: "", pool: "p", every: 1 });
    globalThis.fetch = () => new Promise((give, fail) => waiting.push([() => give(unchanged()), () => fail("away")]));
    await until(() => waiting.length >= 4);
    const errors = [];
    for (const [request, fails] of [[1, 0], [0, 1], [3, 1], [2, 0]]) {
      waiting[request][fails]();
      await new Promise(setImmediate);
      errors.push(sampler.error);
    }
    return [errors, warnings.length];
    """
    assert node(program) == [[None, None, "away", "away"], 1]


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
    await until(() => sampler.policy.lines[0].id === "b" && late.policy);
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


def test_a_visitor_who_first_came_before_any_policy_keeps_the_sites_own_copy_for_a_window(tmp_path):
    program = """
    const visit = (sampler, { cookies = [] } = {}) =>
      sampler.visit({ headers: { cookie: cookies.map((each) => each.split(";")[0]).join("; ") } });
    const [away, refused] = [await follow({ ...input, url: "" }), await follow({ ...input, key: "mistyped" })];
    const [first, sampler] = [visit(away), await follow(input)];
    const visits = [first, visit(sampler, first), visit(refused), visit(away, visit(sampler))];
    const later = Date.now() + sampler.policy.window_ms;
    Date.now = () => later;
    return [...visits, visit(sampler, first)].map(({ page, cookies, mayLog }) => [!!page, cookies.length, mayLog]);
    """
    with serving_folder(tmp_path, with_line("a"), **KEYS) as (url, _):
        found = node(program, url=url, key=WRITE_KEY, pool="café/home")
    assert found == [[False, 2, False]] * 2 + [[False, 0, False]] * 2 + [[True, 2, True]]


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
