"""What the service does for the tag."""

import pytest

from stream_app.settings.load import load_settings
from stream_app.times import DAY, now_ms
from stream_app.web.snippet import calls_for, slot_markup, snippet
from tests.web.scenes import Scene
from tests.web.serving import call, serving

POOL = {"slots": {"headline": {"lines": ["h1", "h2"]}}, "window": "7d"}


@pytest.mark.parametrize(("days_ago", "more", "lines"), [(6, {}, 0), (8, {}, 1), (6, {"ship": ["h2"]}, 1)])
def test_the_sites_own_copy_is_kept_for_a_window_unless_a_page_is_shipped(days_ago, more, lines):
    with serving(Scene({"pools": {"landing": POOL | more}})) as url:
        draw = f"{url}/pools/landing/draw?visitor=v1&keep=own.{now_ms() - days_ago * DAY}"
        assert len(call(draw).json["lines"]) == lines
        assert call(f"{draw}&preview=h2").json["lines"] == ["h2"]


def test_only_the_visitors_own_cookies_are_set_again():
    ours = ["stream_app_visitor=v1", "stream_app_page_caf%C3%A9=1.0.ab-5"]
    others = ["session=s", "stream_app_consent=1", "x_stream_app_visitor=v2", "stream_app_page_a=b,Domain=c"]
    with serving(Scene()) as url:
        sent = {"Cookie": "; ".join(others + ours)}
        answer = call(f"{url}/cookies?domain=shop.test", b"", sent)
        lasting = "; Path=/; SameSite=Lax; Max-Age=34560000; Domain=shop.test"
        assert answer.headers.get_all("Set-Cookie") == [each + lasting for each in ours]
        assert answer.headers["Cache-Control"] == "no-store"
        assert "Set-Cookie" not in call(f"{url}/cookies", b"").headers
        assert call(f"{url}/cookies?domain=a;Secure", b"", sent).status == 400
        assert call(f"{url}/cookies", b"", sent | {"Origin": "https://other.test"}).status == 403


def test_the_tag_has_nothing_that_a_sites_templates_would_take_for_their_own():
    code = snippet("https://copy.test", "landing").removesuffix("</script>")
    assert [mark for mark in ("{{", "{%", "{#", "${", "#{", "<%", "<?", "<!", "</", "@") if mark in code] == []


def test_the_snippet_has_the_pools_own_slots_and_events():
    pool = {"slots": {'a"b': {"lines": ["p1", "p2", "p3"], "pick": 2}}, "outcomes": ["Paid"]}
    pool["watch"] = {"tickets": {"outcomes": ["Ticket Opened"], "reward": "any"}}
    rules = load_settings({"pools": {"landing": pool}}).rules
    assert slot_markup(rules.pool("landing")).splitlines() == ['<p data-copy-slot="a&quot;b">Your own copy</p>'] * 2
    assert calls_for(rules.pool("landing"), rules.events).splitlines() == [
        'streamApp("link", userId);',
        'streamApp("outcome", "Paid", { value: 1 });',
        'streamApp("outcome", "Ticket Opened");',
    ]
