"""In a real browser: the example site works, and other sites get nowhere."""

import shutil
from functools import partial
from pathlib import Path

import pytest

from tests.runners.local.process import Server
from tests.waiting import eventually
from tests.web.serving import KEYS, READ_KEY, WRITE_KEY, call, serving_folder
from tests.web.sites import PERSON, hosting, patient, replaced

EXAMPLE = Path(__file__).parents[2] / "docs" / "example-site"
CONFIG = {"pools": {"landing": {"slots": {"headline": {"lines": ["h1"]}}}}}

EVERY_WAY_TO_CALL = """async (url) => {
  const body = JSON.stringify({type: "outcome", time: Date.now(), visitor: "v1"});
  const read = (...request) => fetch(...request).then((response) => response.ok, () => false);
  const frame = document.body.appendChild(Object.assign(document.createElement("iframe"), {name: "frame"}));
  const form = Object.assign(document.createElement("form"), {
    method: "POST", action: `${url}/events`, enctype: "text/plain", target: "frame",
  });
  form.append(Object.assign(document.createElement("input"), {name: body.slice(0, -1) + ',"x":"', value: '"}'}));
  await new Promise((loaded) => { frame.onload = loaded; document.body.appendChild(form).submit(); });
  return [
    await read(`${url}/events`, {method: "POST", body, mode: "no-cors"}),
    await read(`${url}/events`, {method: "POST", body}),
    await read(`${url}/events`, {method: "POST", body, headers: {"Content-Type": "application/json"}}),
    await read(`${url}/pools/landing/draw?visitor=v1`),
    await read(`${url}/pools/landing`),
  ];
}"""


def test_the_example_site_closes_the_loop(browser, tmp_path):
    site = shutil.copytree(EXAMPLE, tmp_path / "site")
    keys = {f"STREAM_APP_HTTP_{name.upper()}": key for name, key in KEYS.items()}
    with hosting(site) as port, browser.new_context(user_agent=PERSON) as context:
        settings = replaced((site / "settings.toml").read_text(), {":8000": f":{port}", '"30s"': '"6s"'})
        with Server(tmp_path, settings, **keys) as server:
            ours = {"http://127.0.0.1:6066": server.url, 'key: ""': f'key: "{WRITE_KEY}"'}
            (site / "tag.js").write_text(patient(replaced((site / "tag.js").read_text(), ours)))
            page = context.new_page()
            with page.expect_request("**/events*"):
                page.goto(f"http://localhost:{port}")
            seen = {page.inner_text("#headline")}
            with page.expect_request("**/events*"):
                page.get_by_role("link").click()
            seen.add(page.inner_text("#button").removesuffix(" →"))
            page.click("#button")
            page.click("#save")

            weights = partial(server.get, "/pools/landing", key=READ_KEY)
            eventually(lambda: weights()["observations"])
            assert (weights()["observations"], weights()["mean_reward"]) == (1, 1)
            assert {line["text"].replace("*", "") for line in weights()["lines"] if line["shown"]} == seen


@pytest.mark.parametrize("listed", [False, True])
def test_another_site_can_neither_post_nor_read_unless_it_is_listed(browser, tmp_path, listed):
    with hosting(tmp_path) as port, browser.new_context() as context:
        origin = f"http://other.test:{port}"
        with serving_folder(tmp_path / "data", CONFIG, origins=[origin] if listed else []) as (url, service):
            page = context.new_page()
            page.goto(origin)
            assert page.evaluate(EVERY_WAY_TO_CALL, url) == [False, listed, listed, listed, False]
            call(f"{url}/events", b"1\n" * 100)
            eventually(lambda: service.board.account()["rejected"] == 100)
            assert service.board.account()["read"] - 100 == (4 if listed else 0)


def test_a_name_that_was_pointed_at_this_machine_gets_nothing(browser, tmp_path):
    with serving_folder(tmp_path, CONFIG) as (url, _), browser.new_context() as context:
        page, rebound = context.new_page(), url.replace("127.0.0.1", "rebound.test")
        assert page.goto(rebound).status == 403
        assert page.evaluate(EVERY_WAY_TO_CALL, rebound) == [False] * 5
        assert page.goto(url).status == 200


def test_a_person_opens_the_dashboard_with_the_read_key(browser, tmp_path):
    credentials = {"username": "me", "password": READ_KEY}
    with (
        serving_folder(tmp_path, CONFIG, **KEYS) as (url, _),
        browser.new_context(http_credentials=credentials) as ours,
    ):
        page = ours.new_page()
        assert page.goto(url).status == 200 and "landing" in page.content()
