"""Follows the manual's page on running a test, step by step, in a real browser."""

import re
import subprocess
import sys
from datetime import date, timedelta

from tests.manual import blocks, page_text
from tests.waiting import eventually
from tests.web.notify.webhook import MockWebhook
from tests.web.serving import call, serving_folder

PAGE, ADDRESS = "running-a-test.md", "http://127.0.0.1:6066"
# Only so that the results need not be waited for.
PROMPT = {"defaults": {"publish_every": "0.1s", "grace": "1s"}}
BAD_DAY = date.today() - timedelta(14)


def follow(page, step):
    label, typed = re.search(r"\*\*(.*?)\*\*", step)[1], "\n".join(re.findall(r"`(.*?)`", step))
    field = page.get_by_label(re.compile(rf"^\s*{label}")).locator("visible=true")
    match re.sub(r"In \*\*.*?\*\*, ", "", step).split()[0].lower():
        case "press" | "wait":
            with page.expect_navigation(timeout=60_000):
                page.locator(f':is(a, button):text-is("{label}")').first.press("Enter", timeout=60_000)
            assert not page.get_by_role("alert").count()
        case "open":
            page.locator("summary", has_text=label).press("Enter")
        case "select":
            page.get_by_role("radio", name=label).press("Space")
        case "type":
            field.fill(typed)
        case "choose":
            field.select_option(label=typed)
        case "pick":
            field.fill(str(BAD_DAY))
        case verb:
            raise AssertionError(f"cannot {verb}")


def test_one_test_from_creating_the_pool_to_shipping_the_winner(browser, tmp_path):
    with (
        MockWebhook() as webhook,
        serving_folder(tmp_path, PROMPT | {"notify": [{"url": webhook.url}]}) as (url, service),
        browser.new_context() as context,
    ):
        page = context.new_page()
        page.goto(url)
        for step, script in re.findall(r"^\d\. ([^\n]*)|^```python\n(.*?)^```", page_text(PAGE), re.M | re.S):
            if step:
                follow(page, step)
            else:
                eventually(lambda: call(f"{url}/pools/landing").json.get("holdout", {}).get("control"))
                subprocess.run([sys.executable, "-c", script.replace(ADDRESS, url)], check=True)

        eventually(lambda: call(f"{url}/pools/landing").json["ship"])
        command, shown = blocks(PAGE, "console")[0].splitlines()
        draw = command.split("'")[1].replace(ADDRESS, url)
        for visitor in range(100):
            ((line, text),) = call(f"{draw}{visitor}").json["text"].items()
            assert f'{{"{line}": "{text}"}}' in shown
        weights = call(f"{url}/pools/landing").json
        assert weights["observations"] + weights["settling"] == 6_000 and weights["excluded"] == [str(BAD_DAY)]
        assert service.rules.pool("landing").archived and "Sign-up was down" in page.inner_text("main")
        eventually(lambda: f"Verdict on landing: “{text}” is the best headline" in webhook.text)
