"""The recipes as the manual prints them, on the packed client. `pytest -m frameworks` also installs and runs Next.js
and Cloudflare's runtime."""

import os
import re
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.client.node import ROOT, node
from tests.deploy.tools import tool
from tests.manual import blocks
from tests.waiting import eventually
from tests.web.serving import WRITE_KEY, call
from tests.web.sites import EYES, LANDING, PERSON, TEXTS, hosting, watched_service

NEXT = ["next@16.5.3", "react@19.3.1", "react-dom@19.3.1"]
WORKERS = ["miniflare@4.20260415.0", "esbuild@0.28.2"]
QUIET = os.environ | {"NEXT_TELEMETRY_DISABLED": "1", "WRANGLER_SEND_METRICS": "false"}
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
    with watched_service(tmp_path / "data", landing=LANDING | quick) as running:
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
        return [each for each in service.events if each["type"] == "impression" and each["user_agent"] == PERSON]

    with browser.new_context(user_agent=PERSON) as context:
        context.add_init_script(EYES)
        page, said = context.new_page(), []
        page.on("console", lambda line: line.type in ("warning", "error") and said.append(line.text))
        page.on("pageerror", lambda error: said.append(str(error)))
        for count in (1, 2):
            page.goto(url)
            eventually(lambda count=count: len(impressions()) == count and page.evaluate("seen.length"))
            assert page.evaluate("seen") == [TEXTS["h2"]]
            act(page)
        page.goto(f"{url}?preview.landing=h3")
        assert page.text_content("h1") == "Three"
        # The recipes have no button, and no icon.
        assert [each for each in said if not re.search("b[12] is not logged|status of 404", each)] == []
    first, second = impressions()
    assert (first["visitor"], first["lines"]) == (second["visitor"], second["lines"])
    return first


def test_the_node_recipe(browser, tmp_path, service, port):
    folder = project(tmp_path / "site", service, port)
    with listening(folder, port, "server.mjs") as url:
        visit_twice(browser, url, service)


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
