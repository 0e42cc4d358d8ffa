"""Follows the manual's pages on running a test, the next phase and reporting results, in a real browser."""

import re
import subprocess
import sys
from datetime import date, timedelta

from tests.commands import run_expecting
from tests.manual import blocks, page_text
from tests.waiting import eventually
from tests.web.notify.webhook import MockWebhook
from tests.web.serving import call, serving_folder

PAGE, ADDRESS = "running-a-test.md", "http://127.0.0.1:6066"
# Only so that the results need not be waited for.
PROMPT = {"defaults": {"publish_every": "0.1s"}}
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


def test_one_test_from_creating_the_pool_to_challenging_the_winner_and_reporting(browser, tmp_path):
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

        page.goto(url)
        challenge_the_winner(page, url, text)
        report_the_results(page, url, text)


def follow_steps(page, name):
    for step in re.findall(r"^\d\. ([^\n]*)", page_text(name), re.M):
        follow(page, step)


def challenge_the_winner(page, url, winner):
    follow_steps(page, "next-phase.md")
    weights = eventually(lambda: (found := call(f"{url}/pools/landing").json)["phase"] == 2 and found)
    live = {line["id"]: line["text"] for line in weights["lines"] if not line["retired"]}
    assert [*live.values()] == [winner, "Close the books in a day", "Reports that write themselves"]
    assert (weights["holdout"]["control"], weights["ship"], weights["archived"]) == ([*live][:1], None, False)
    assert weights["observations"] + weights["settling"] == 0
    drawn = {call(f"{url}/pools/landing/draw?visitor={visitor}").json["lines"][0] for visitor in range(60)}
    assert drawn == live.keys()


def report_the_results(page, url, winner):
    eventually(lambda: [each["windows"] for each in call(f"{url}/results").json["phases"]] == [6_000, 0])
    page.goto(url)
    follow_steps(page, "reporting-results.md")
    first, second = page.locator("article").all()
    rows = dict(zip(*(first.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))
    documented = re.findall(r"^\| ([A-Z][^|]*) \|", page_text("reporting-results.md").split("\n## ")[0], re.M)[1:]
    assert [*rows] == ", ".join(documented).split(", ")
    assert winner in rows["Shipped"] and "won" in rows["Verdict"] and "conversions" in rows["Earned so far"]
    assert "6,000 visitors counted" in first.inner_text() and "archived" in rows["Earned so far"]
    assert "Phase 2 (in force)" in second.inner_text() and "This is an estimate" in page.inner_text("main")
    assert len(re.findall(rb"/Type /Page\b", page.pdf())) == 1
    assert rows["Its gain"] in run_expecting("results", "--url", url).stdout


def test_adding_or_pinning_in_a_shipped_pool_leads_to_the_next_phase(browser, tmp_path):
    pool = {"lines": {"a": {"text": "Old"}, "b": {"text": "Winner"}, "c": {"text": "Loser"}}, "ship": ["b"]}
    with serving_folder(tmp_path, {"pools": {"landing": pool}}) as (url, service), browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{url}/edit/pool?name=landing")
        page.get_by_role("button", name=re.compile("^Pin.*Old")).click()
        assert page.get_by_label("Try again: Old").is_checked() and service.history.version == 1
        page.goto(f"{url}/edit/pool?name=landing")
        follow(page, "In **New line**, type `Bolder`")
        follow(page, "Press **Add**")
        assert page.get_by_label("Challengers").input_value() == "Bolder"
        page.get_by_label("Try again: Old").check()
        follow(page, "Press **Start phase 2**")
        now = service.rules.pool("landing")
        assert ([line.text for line in now.lines.values() if not line.retired], now.control) == (
            ["Old", "Winner", "Bolder"],
            ("b",),
        )
        follow(page, "Press **Undo**")
        assert service.history.latest.declared == {"pools": {"landing": pool}}
