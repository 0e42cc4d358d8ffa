"""The recipes as the manual prints them, on the packed client. `pytest -m frameworks` also installs and runs React,
Next.js and Cloudflare's runtime."""

import os
import re
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

import pytest

from stream_app.web.snippet import snippet
from tests.client.node import ROOT, installed, node
from tests.deploy.tools import tool
from tests.manual import blocks
from tests.waiting import eventually
from tests.web.serving import WRITE_KEY, call
from tests.web.sites import EYES, LANDING, PERSON, TEXTS, hosting, patient, watched_service

REACT = ["react@19.3.1", "react-dom@19.3.1"]
NEXT = ["next@16.5.3", *REACT]
WORKERS = ["miniflare@4.20260415.0", "esbuild@0.28.2"]
QUIET = os.environ | {"NEXT_TELEMETRY_DISABLED": "1", "WRANGLER_SEND_METRICS": "false"}
MARKED = LANDING["lines"] | {"h3": {"text": "*Three*\nrows"}}
MAIN = """import { StrictMode } from "react"; import { createRoot } from "react-dom/client";
import App from "./src/App";
createRoot(document.getElementById("root")).render(<StrictMode><App /></StrictMode>);"""
LAYOUT = """export default function Layout({ children }) {
  return <html lang="en"><head><link rel="icon" href="data:," /></head><body>{children}</body></html>;
}"""
EDGE = """
import { Miniflare } from "miniflare";
const [port, origin] = process.argv.slice(1);
await new Miniflare({ modules: true, scriptPath: "bundle.mjs", compatibilityDate: "2025-06-01", cf: false,
  host: "127.0.0.1", port: +port, upstream: origin }).ready;
"""


@pytest.fixture
def service(tmp_path):
    quick = {"window": "10s", "grace": "1s", "publish_every": "0.2s", "reward": "any"}
    with watched_service(tmp_path / "data", landing=LANDING | quick | {"lines": MARKED}) as running:
        running.favour("h2")
        yield running


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def project(folder, service, port, packages=()):
    folder.mkdir()
    for block in blocks("recipes.md", "jsx?"):
        path = folder / re.match("// (.*)", block)[1]
        path.parent.mkdir(exist_ok=True)
        ours = f'url: "{service.url}", key: "{WRITE_KEY}"'
        path.write_text(block.replace('url: "http://127.0.0.1:6066", key: ""', ours).replace("8000", str(port)))
    (folder / "package.json").write_text("{}")
    run(folder, "npm", "install", "--install-links", "--no-audit", "--no-fund", ROOT, *packages)
    return folder


def run(folder, command, *arguments):
    subprocess.run([*tool(command), *arguments], cwd=folder, env=QUIET, check=True)


@contextmanager
def listening(folder, port, *arguments):
    def answers():
        assert process.poll() is None
        with suppress(OSError):
            return call(f"http://127.0.0.1:{port}/").status == 200

    with subprocess.Popen(
        [*tool("node"), *map(str, arguments)], cwd=folder, env=QUIET, start_new_session=True
    ) as process:
        try:
            eventually(answers)
            yield f"http://localhost:{port}/"
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def visit_twice(browser, url, service, act=lambda page: None):
    """Returns the first impression, once it has checked all that a visitor and the console were shown."""

    def impressions():
        # One that was on its way as the page closed is sent again.
        once = {each["id"]: each for each in service.events}.values()
        return [each for each in once if each["type"] == "impression" and each["user_agent"] == PERSON]

    with browser.new_context(user_agent=PERSON) as context:
        context.add_init_script(EYES)
        page, said = context.new_page(), []
        page.on("console", lambda line: line.type in ("warning", "error") and said.append(line.text))
        page.on("pageerror", lambda error: said.append(str(error)))
        for count in (1, 2):
            set_by_header = page.goto(url).header_values("Set-Cookie")
            assert [each.partition("=")[0] for each in set_by_header] == [
                "stream_app_visitor",
                "stream_app_page_landing",
            ]
            eventually(lambda count=count: len(impressions()) == count and page.evaluate("seen.length"))
            assert page.evaluate("seen") == [TEXTS["h2"]]
            act(page)
        page.goto(f"{url}?preview.landing=h3")
        assert page.inner_html("h1") == "<em>Three</em><br>rows"
        # The recipes have no icon.
        assert [each for each in said if "status of 404" not in each] == []
    first, second = impressions()
    assert (first["visitor"], first["lines"]) == (second["visitor"], second["lines"])
    return first


def test_the_node_recipe(browser, tmp_path, service, port):
    folder = project(tmp_path / "site", service, port)
    with listening(folder, port, "server.mjs") as url:
        visit_twice(browser, url, service)


def test_the_node_recipe_obeys_a_refusal_and_a_preview(tmp_path, service, port):
    with listening(project(tmp_path / "site", service, port), port, "server.mjs") as url:
        cookies = ["stream_app_consent=no", "stream_app_preview=preview.landing=h3", "stream_app_consent=1"]
        answers = [call(url, headers={"Cookie": cookie, "User-Agent": f"{PERSON} {cookie}"}) for cookie in cookies]
        assert ["Set-Cookie" in each.headers for each in answers] == [False, False, True] and b"Three" in answers[
            1
        ].body
        logged = eventually(lambda: [each["user_agent"] for each in service.events if each["user_agent"]])
        assert logged == [f"{PERSON} stream_app_consent=1"]


def test_the_openfeature_recipe_never_starts_from_an_old_answer(browser, tmp_path, service, port):
    installed("@openfeature/ofrep-web-provider")
    folder = project(tmp_path / "site", service, port)
    recipe = (folder / "flags.mjs").read_text()
    (folder / "cached.mjs").write_text(recipe.replace(', cacheMode: "disabled"', ""))
    bundling = [ROOT / "node_modules/.bin/esbuild", "flags.mjs", "cached.mjs", "--bundle", "--format=esm", "--outdir=."]
    subprocess.run(bundling, cwd=folder, env=QUIET | {"NODE_PATH": str(ROOT / "node_modules")}, check=True)
    found = {}
    with hosting(folder) as origin:
        for module in ("flags", "cached"):
            with browser.new_context() as context:
                page = context.new_page()
                for line in ("h1", "h3"):
                    service.favour(line)
                    page.goto(f"http://localhost:{origin}")
                    found[module] = page.evaluate(f"import('/{module}.js').then((m) => m.pageFor('v1'))")["lines"][0]
    assert found == {"flags": "h3", "cached": "h1"}


@pytest.mark.frameworks
def test_the_react_recipe(browser, tmp_path, service, port):
    folder = project(tmp_path / "site", service, port, REACT)
    (folder / "main.jsx").write_text(MAIN)
    bundling = [ROOT / "node_modules/.bin/esbuild", "main.jsx", "--bundle", "--jsx=automatic", "--outfile=main.js"]
    subprocess.run(bundling, cwd=folder, check=True)
    tag = patient(snippet(service.url, "landing", WRITE_KEY))
    (folder / "index.html").write_text(
        f"<link rel=icon href=data:,>{tag}<div id=root></div><script src=main.js></script>"
    )
    service.favour("h3", "b2")
    with hosting(folder) as origin, browser.new_context(user_agent=PERSON) as context:
        context.add_init_script(EYES)
        page, said = context.new_page(), []
        page.on("console", lambda line: line.type in ("warning", "error") and said.append(line.text))
        page.on("pageerror", said.append)
        with page.expect_response("**/events*"):
            page.goto(f"http://localhost:{origin}")
        assert (page.inner_text("h1"), page.locator("h1 b:visible").all_inner_texts()) == ("Three\nrows", ["Three"])
        for label in ("See the price", "Try"):
            with page.expect_response("**/events*"):
                page.get_by_role("button", name=label).click()
        assert (page.evaluate("seen"), said) == (["Threerows", "Free for small teams"], [])
    assert [each.get("lines") or each["user"] for each in service.events] == [["h3"], ["b2"], "user-1"]


@pytest.mark.frameworks
@pytest.mark.parametrize("mode", ["start", "dev"])
def test_the_next_js_recipe_hydrates_quietly_and_its_events_join(browser, tmp_path, service, port, mode):
    folder, next_js = project(tmp_path / "site", service, port, NEXT), "node_modules/next/dist/bin/next"
    (folder / "app" / "layout.jsx").write_text(LAYOUT)
    if mode == "start":
        run(folder, "node", next_js, "build")

    def use(page):
        with page.expect_response("**/events*"):
            page.click("main button")
        outcome = {"type": "outcome", "user": "user-1", "name": "report_saved"}
        assert node("return send(input.to, input.outcome)", to={"url": service.url, "key": WRITE_KEY}, outcome=outcome)

    with listening(folder, port, next_js, mode, "--hostname", "127.0.0.1", "--port", port) as url:
        visit_twice(browser, url, service, use)
    weights = eventually(lambda: (found := service.learned())["observations"] and found)
    assert (weights["observations"], weights["mean_reward"]) == (1, 1)
    assert [line["id"] for line in weights["lines"] if line["shown"]] == ["h2"]


@pytest.mark.frameworks
def test_the_edge_recipe(browser, tmp_path, service, port):
    folder = project(tmp_path / "site", service, port, WORKERS)
    (folder / "index.html").write_text('<link rel=icon href=data:,><body><h1 data-copy-slot="headline">Own</h1></body>')
    run(folder, "npm", "exec", "--", "esbuild", "worker.mjs", "--bundle", "--format=esm", "--outfile=bundle.mjs")
    with (
        hosting(folder) as origin,
        listening(folder, port, "--input-type=module", "--eval", EDGE, port, f"http://127.0.0.1:{origin}") as url,
    ):
        assert visit_twice(browser, url, service)["lines"] == ["h2"]
