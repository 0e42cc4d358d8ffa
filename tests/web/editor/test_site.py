"""From a service with no settings to a site that may call it, in a real browser."""

import pytest
from playwright.sync_api import expect

from stream_app.errors import SettingsError
from stream_app.settings.load import load_settings
from stream_app.settings.sites import origin_of, with_scheme
from tests.commands import run_expecting
from tests.waiting import eventually
from tests.web.scenes import Scene
from tests.web.serving import ADMIN_KEY, KEYS, READ_KEY, call, serving, serving_folder
from tests.web.sites import PERSON, hosting, patient

POOL = {"pools": {"landing": {"slots": {"headline": {"lines": ["h1"]}}}}}


def is_allowed(url, origin):
    return call(f"{url}/pools/landing/draw?visitor=v1", headers={"Origin": origin}).status == 200


def test_from_a_plain_start_to_a_first_event_with_no_file(browser, tmp_path):
    with (
        serving_folder(tmp_path / "data") as (url, service),
        hosting(tmp_path) as port,
        browser.new_context(user_agent=PERSON) as context,
    ):
        owner, visitor, site = context.new_page(), context.new_page(), f"http://localhost:{port}"
        owner.goto(f"{url}/edit/new")
        owner.get_by_label("Name of the pool").fill("landing")
        owner.get_by_label("Lines to try").fill("Ship *on Friday* \\n <b>or sooner")
        owner.get_by_label("Events that count").fill("Plan </script> Bought")
        owner.get_by_role("button", name="Create the pool").click()
        marked = "Ship <em>on Friday</em><br>&lt;b&gt;or sooner"
        assert owner.locator(".rows .copy").inner_html() == marked
        eventually(lambda: service.board.snapshot("landing"))
        owner.get_by_role("link", name="Results").click()
        assert owner.locator(".lines .text").inner_html() == marked
        tag, slots, calls = owner.locator("#install pre").all_text_contents()
        (tmp_path / "page.html").write_text(f"<!doctype html>{patient(tag)}{slots}")

        with visitor.expect_console_message(lambda line: "this site is not allowed" in line.text):
            visitor.goto(f"{site}/page.html")
        owner.get_by_role("link", name="Allow your site").click()
        expect(owner.get_by_label("Address of your site")).to_have_value(site)
        owner.get_by_role("button", name="Allow").click()
        expect(owner.locator(".saved")).to_be_visible()
        assert not is_allowed(url, "https://other.test")

        with visitor.expect_response("**/events*"):
            visitor.reload()
        assert visitor.inner_text("p") == "Ship on Friday\n<b>or sooner"
        visitor.evaluate(f"() => {{ const userId = 'u1'; {calls} }}")
        owner.get_by_role("link", name="Results").click()
        expect(owner.locator(".steps")).to_contain_text("1 had an outcome", timeout=30_000)
        expect(owner.locator("#diagnosis-posts_refused")).to_have_count(0)

        owner.get_by_label("Previews open at").fill(f"localhost:{port}/page.html?a=1#b")
        with owner.expect_navigation():
            owner.keyboard.press("Enter")
        visitor.goto(url)
        preview = visitor.get_by_role("link", name="Preview").get_attribute("href")
        assert preview == f"{site}/page.html?a=1&preview.landing=ship-on-friday-b-or#b"

        owner.goto(f"{url}/edit/site?name=landing")
        owner.get_by_label("Address of your site").fill("*")
        owner.get_by_role("button", name="Allow").click()
        expect(owner.get_by_role("alert")).to_contain_text("as the address bar shows it")
        owner.get_by_role("button", name=f"Remove {site}").click()
        expect(owner.locator(".saved")).to_be_visible()
        assert not is_allowed(url, site)


def test_a_site_cannot_allow_itself_and_a_reader_cannot_allow_one(tmp_path):
    form, site = b"action=allow&site=https://other.test", "https://other.test"
    with serving_folder(tmp_path / "keyless", POOL) as (url, service):
        assert call(f"{url}/edit/site?name=landing", form, {"Origin": site}).status == 403
        assert not service.rules.events.sites
    with serving_folder(tmp_path / "keyed", POOL, **KEYS, admin_key=ADMIN_KEY) as (url, service):
        assert call(f"{url}/edit/site?name=landing", form, key=READ_KEY).status == 403
        assert call(f"{url}/edit/site?name=landing", form, key=ADMIN_KEY).status == 303
        assert service.rules.events.sites == (site,)
        assert call(f"{url}/pools/landing", headers={"Origin": site}, key=READ_KEY).status == 403


def test_apply_allows_a_site_and_says_what_takes_a_restart(tmp_path):
    file = tmp_path / "settings.toml"
    pool = 'pools.landing.slots.headline.lines = ["h1"]\n'
    with serving_folder(tmp_path / "data", POOL) as (url, service):
        eventually(lambda: service.board.snapshot("landing"))
        file.write_text(f'{pool}http.origins = ["https://shop.test"]')
        assert "list it in events.sites" in run_expecting("apply", file, "--url", url).output
        assert not is_allowed(url, "https://shop.test")
        file.write_text(f'{pool}events.sites = ["https://shop.test"]')
        run_expecting("apply", file, "--url", url)
        assert is_allowed(url, "https://shop.test")


def test_the_snippet_is_still_there_once_there_are_results():
    with serving(Scene().days(9, visitors=50)) as url:
        page = call(f"{url}/").body
    assert b"Visitors counted" in page and b'id="snippet"' in page


@pytest.mark.parametrize(
    ("typed", "origin"),
    [
        ("Shop.test/a?b", "https://shop.test"),
        ("HTTPS://shop.test:443/", "https://shop.test"),
        ("localhost:8000", "http://localhost:8000"),
        ("localhost.shop.test", "https://localhost.shop.test"),
        ("[::1]:8000/a", "http://[::1]:8000"),
        ("bücher.test", "https://xn--bcher-kva.test"),
    ],
)
def test_an_address_is_read_as_people_type_it(typed, origin):
    assert origin_of(with_scheme(typed)) == origin


@pytest.mark.parametrize("wrong", ["*", "null", "javascript:alert(1)", "https://shop.test@other.test", "https://a b"])
def test_what_is_no_site_is_refused(wrong):
    for settings in ({"events": {"sites": [wrong]}}, {"pools": {"landing": {"preview_url": wrong}}}):
        with pytest.raises(SettingsError):
            load_settings(settings)
