import os
import time

from stream_app.client import Sampler
from tests.browsers import chromium
from tests.kafka import judge
from tests.web.notify.webhook import MockWebhook

TEXT = "Ship on Friday"


def test_a_line_added_in_a_browser_is_soon_drawn_and_the_totals_stay_exact(rig):
    """There is much junk too, so the three workers also have one warning to post between them."""
    rig.create_sources()
    rig.pools["landing"] = {"lines": {line: {} for line in judge.LINES}, "publish_every": "10s"}
    with chromium() as browser, MockWebhook() as webhook:
        environment = os.environ | {"STREAM_APP_NOTIFY_URL": webhook.url}
        edited, followed, third = [rig.start(environment=environment) for _ in range(3)]
        for worker in (edited, followed, third):
            worker.ready()
        rig.send(rig.outcomes, [b"{"] * 2_000)
        rig.traffic.junk += 2_000
        with rig.under_load(), Sampler.follow("landing", followed.url, timeout=120) as sampler:
            rig.until(lambda: rig.weights("pricing")["observations"], "the traffic to be learned from")
            page = browser.new_page()
            page.goto(f"{edited.url}/edit/pool?name=landing", timeout=120_000)
            page.get_by_label("New line").fill(TEXT)
            began = time.monotonic()
            page.keyboard.press("Enter")

            def pages_with_the_line():
                return [each for each in map(sampler.draw, range(400)) if TEXT in each.text.values()]

            drawn = rig.until(pages_with_the_line, "the new line to be drawn")[:50]
            print(f"The new line was drawn after {time.monotonic() - began:.1f} s")

        shown = {"type": "impression", "time": judge.LONG_AGO, "pool": "landing", "context": {"device": "mobile"}}
        events = [{**shown, "visitor": f"drawn-{at}", "lines": each.lines} for at, each in enumerate(drawn)]
        rig.traffic.events += events
        rig.send(rig.impressions, judge.encoded(events)[0])
        rig.is_exact()
        assert TEXT in third.request("/settings")[1]
        rig.until(lambda: "rejected" in webhook.text, "the warning")
        assert webhook.text.count("Warning: Records are being rejected") == 1
