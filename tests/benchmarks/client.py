"""The JavaScript client: the cost of a draw in Node and the size of a policy, and how soon a browser shows a headline.

python -m tests.benchmarks.client
"""

import gzip
import socket
import tempfile
from pathlib import Path

import numpy as np
import orjson

from stream_app.client import Sampler
from stream_app.web.snippet import snippet
from tests.benchmarks.model import row, traffic
from tests.browsers import chromium
from tests.client.node import node
from tests.model.traffic import DEVICES, ids, learned, snapshot_of
from tests.web.serving import WRITE_KEY
from tests.web.sites import EYES, PERSON, hosting, watched_service

VISITS = 15
DRAWS = """
const sampler = await follow({ url: "", pool: "", fallback: input.policy });
sampler.close();
const visitors = Array.from({ length: 1000 }, () => crypto.randomUUID()), context = { device: "mobile" };
const tokens = visitors.map((visitor) => sampler.draw(visitor, { context }).token), pages = [];
return [[], tokens].map((kept) => Math.min(...[1, 2, 3].map(() => {
  const began = process.cpuUsage();
  for (let n = 0; n < 2e5; n++) pages[n % 16] = sampler.draw(visitors[n % 1000], { context, keep: kept[n % 1000] });
  const { user, system } = process.cpuUsage(began);
  return (user + system) / 2e5;
})));
"""


def time_policy(lines, slots):
    names = np.reshape(ids(lines), (slots, -1)).tolist()
    table = {"context": DEVICES, "slots": {f"s{at}": {"lines": each} for at, each in enumerate(names)}}
    sampler = Sampler(snapshot_of(learned(traffic(np.random.default_rng(0), lines, 2, 20_000, 20), **table)))
    body = orjson.dumps(sampler.policy)
    return [*node(DRAWS, policy=sampler.policy), len(body) / 1e3, len(gzip.compress(body)) / 1e3]


def time_visits(browser, site, service, latency):
    """Milliseconds from the page's arrival to its headline, and how many visits saw drawn copy and were logged."""
    waits, drawn, service.events = [], [], []
    for _ in range(VISITS):
        with browser.new_context(user_agent=PERSON) as context:
            context.add_init_script(EYES)
            network = context.new_cdp_session(page := context.new_page())
            network.send("Network.enable")
            slow = {"offline": False, "latency": latency, "downloadThroughput": -1, "uploadThroughput": -1}
            network.send("Network.emulateNetworkConditions", slow)
            page.goto(site, wait_until="commit")
            page.wait_for_timeout(600 + 3 * latency)
            (seen,) = page.evaluate("seen")
            waits.append(page.evaluate("seenAt - performance.getEntriesByType('navigation')[0].responseEnd"))
            drawn.append(seen != "Own")
    return [np.median(waits), max(waits), sum(drawn), len(service.events)]


def time_browser(folder):
    with (
        chromium() as browser,
        watched_service(folder / "data") as service,
        hosting(folder) as port,
        socket.create_server(("127.0.0.1", 0)) as hung,
        socket.socket() as stopped,
    ):
        stopped.bind(("127.0.0.1", 0))
        away = {
            name: f"http://127.0.0.1:{each.getsockname()[1]}" for name, each in (("hung", hung), ("stopped", stopped))
        }
        cases = [("80 ms away", service.url, 80), ("300 ms away", service.url, 300)]
        for name, url, latency in cases + [(name, url, 80) for name, url in away.items()]:
            body = '<h1 data-copy-slot="headline">Own</h1><p data-copy-slot="button"></p>'
            (folder / "index.html").write_text(f"<!doctype html>{snippet(url, 'landing', WRITE_KEY)}{body}")
            row(f"service {name}", time_visits(browser, f"http://localhost:{port}", service, latency))


if __name__ == "__main__":
    row("", ["draw, µs", "kept, µs", "policy, kB", "zipped, kB"])
    for lines, slots in ((3, 1), (30, 3), (1_000, 5)):
        row(f"{lines} lines in {slots} slots", time_policy(lines, slots))
    row(f"{VISITS} first visits", ["median, ms", "longest, ms", "drawn", "logged"])
    with tempfile.TemporaryDirectory() as folder:
        time_browser(Path(folder))
