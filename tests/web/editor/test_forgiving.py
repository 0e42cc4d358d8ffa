"""The slips that people make in the editor, in a real browser."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_app.times import DAY, now_ms
from tests.waiting import eventually
from tests.web.editor.editing import POOL
from tests.web.serving import ADMIN_KEY, KEYS, READ_KEY, call, serving_folder

FOUR = {"slots": {"headline": {"lines": ["h1", "h2", "h3", "h4"]}}, "lines": POOL["lines"]}
_BODY = "(button) => String(new URLSearchParams(new FormData(button.form, button)))"


@pytest.mark.parametrize(
    "presses", [["Start afresh", "Yes, go on"], ["Remove", "Yes, go on"], ["Add"], ["Retire h3"], ["Retire h3", "Undo"]]
)
def test_a_form_that_is_sent_twice_acts_once_and_both_report_success(editor, presses):
    editor.declare(FOUR).show("h1", "h2").field("New line").fill("Another")
    for name in presses[:-1]:
        editor.press(name)
    body, before = editor.button(presses[-1]).evaluate(_BODY).encode(), editor.service.history.version
    with ThreadPoolExecutor() as threads:
        answers = list(threads.map(lambda _: call(f"{editor.url}/edit/pool?name={editor.name}", body), range(3)))
    editor.press(presses[-1])
    assert all(f"saved={before + 1}" in answer.headers.get("Location", "") for answer in answers)
    assert editor.service.history.version == before + 1 and "Saved." in editor.page.get_by_role("status").inner_text()
    if presses[-1] == "Yes, go on":
        editor.press("Undo")
        eventually(lambda: editor.observations == 2)


def test_the_second_half_of_a_double_click_presses_nothing_on_the_next_page(editor):
    editor.declare(FOUR).press("Retire h3")
    button = editor.button("Retire h4")
    button.hover()
    editor.page.mouse.down(click_count=2)
    editor.page.mouse.up(click_count=2)
    editor.press("Pin h4")
    assert not editor.settings.line("h4").retired


def test_what_someone_else_has_already_done_is_no_conflict(editor, colleague):
    editor.declare(FOUR)
    colleague.open()
    for person in (editor, colleague):
        person.press("Retire h3")
        assert not person.page.get_by_role("alert").count()


def test_undo_keeps_the_words_that_visitors_saw(editor):
    editor.declare(POOL).field("New line").fill("Seen once")
    editor.press("Add")
    editor.show("seen-once").open("history").page.get_by_role("button", name="Undo").first.press("Enter")
    eventually(lambda: editor.settings.line("seen-once").retired)
    assert editor.settings.line("seen-once").text == "Seen once"
    editor.open().unfold("1 retired line")
    editor.press("Bring back Seen once")
    assert editor.live[-1] == "Seen once"


def test_a_line_that_the_file_dropped_comes_back_with_its_words(editor):
    editor.declare(POOL).show("h1", "h2")
    editor.declare({"slots": {"headline": {"lines": ["h1"]}}, "lines": {"h2": None}}).unfold("1 retired line")
    editor.press("Bring back Ship on Firday")
    assert editor.live == ["Reports, done", "Ship on Firday"]


def test_commas_divide_event_names_and_those_that_were_seen_are_offered(editor):
    seen = [
        {"type": "outcome", "time": now_ms(), "visitor": "v", "name": name} for name in ("paid", "Saved, then shared")
    ]
    call(f"{editor.url}/events", seen)
    eventually(lambda: "Saved, then shared" in editor.declare(POOL).page.content())
    editor.unfold("Goal")
    editor.field("Events that count").fill("report_saved, signup,\nSaved, then shared")
    editor.page.get_by_role("checkbox", name="paid").check()
    editor.press("Save the goal")
    assert editor.settings.outcomes == ("report_saved", "signup", "Saved, then shared", "paid")


def test_unsent_text_survives_other_buttons_until_it_is_sent_or_cancelled(editor):
    editor.declare(FOUR).press("Edit Reports, done")
    editor.field("Words of").fill("Half rewritten")
    editor.field("New line").fill("Half written")
    editor.unfold("Goal")
    editor.field("Time to do it in").fill("9")
    for other in ("Pin h3", "Undo"):
        editor.press(other)
        typed = [editor.field(label).input_value() for label in ("Words of", "New line", "Time to do it in")]
        assert typed == ["Half rewritten", "Half written", "9"]
    editor.press("Cancel")
    editor.press("History")
    editor.press("Edit")
    editor.press("Add")
    editor.press("Edit Reports, done")
    assert [editor.field(label).input_value() for label in ("Words of", "New line")] == ["Reports, done", ""]
    assert "Half written" in editor.live and editor.settings.window == 14 * DAY


def test_the_history_and_the_prompts_use_the_editors_words(editor):
    watch = {"tickets": {"outcomes": ["ticket"], "better": "lower"}}
    editor.declare(POOL | {"watch": watch}).show("h1", "h2").unfold("Goal")
    editor.field("Time to do it in").fill("7")
    editor.field("Holdout").fill("10")
    editor.field("Currency").fill("€")
    editor.field("Aim").select_option(label="Get the answer soonest")
    editor.press("Save the goal")
    assert "“Time to do it in”" in editor.refusal and "2 visitors" in editor.refusal
    editor.press("Yes, go on")
    editor.unfold("Guardrail")
    editor.field("How much worse").fill("10")
    editor.press("Save the guardrail")
    settings = editor.settings
    assert (settings.aim, settings.currency, settings.watch["tickets"].tolerance) == ("decide", "€", 0.1)
    said = " ".join(editor.open("history").page.locator(".rows li").all_inner_texts()[:2])
    for words in ("“Time to do it in” is set to 7 days", "10%", "“Get the answer soonest”", "tickets"):
        assert words in said
    assert not any(key in said for key in ("window", "7d", "0.1", "watch.", "decide"))


_LEFT_EDGES = """(element, words) => words.map((word) => {
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = new Range();
  while (!texts.nextNode().data.includes(word));
  range.setStart(texts.currentNode, texts.currentNode.data.indexOf(word));
  range.setEnd(texts.currentNode, texts.currentNode.data.indexOf(word) + 1);
  return range.getClientRects()[0].x;
})"""


def test_right_to_left_copy_leaves_its_neighbours_in_order(editor):
    lines = {"שלום": {"text": "אחד!"}, "h2": {}, "b1": {"text": "שתיים"}}
    slots = {"top": {"lines": ["שלום", "h2"]}, "כפתור": {"lines": ["b1"]}}
    editor.declare({"slots": slots, "lines": lines}).declare({"control": ["שלום", "b1"]})
    editor.page.set_viewport_size({"width": 1_200, "height": 720})
    try:
        for page, place in (("pool", "summary:has-text('Control page')"), ("history", ".rows p:has-text('control')")):
            first, second = editor.open(page).page.locator(place).first.evaluate(_LEFT_EDGES, ["אחד", "שתיים"])
            assert first < second
    finally:
        editor.page.set_viewport_size({"width": 360, "height": 720})


@pytest.mark.parametrize("text", ["Reports,\xa0 done", "Re\u200bports, done\u2060", "\ufeffReports, done\u200d"])
def test_lines_that_differ_only_invisibly_are_duplicates(editor, text):
    editor.declare(POOL).field("New line").fill(text)
    editor.press("Add")
    assert "already says this" in editor.refusal


def test_a_joiner_that_shows_makes_another_line(editor):
    editor.declare(POOL)
    for text in ("می\u200cروم", "میروم"):
        editor.field("New line").fill(text)
        editor.press("Add")
    assert len(editor.live) == 4


def test_a_reader_without_the_admin_key_gets_a_page_that_leads_back(browser, tmp_path):
    with (
        serving_folder(tmp_path, {"pools": {"landing": POOL}}, **KEYS, admin_key=ADMIN_KEY) as (url, _),
        browser.new_context(http_credentials={"username": "me", "password": READ_KEY}) as context,
    ):
        page = context.new_page()
        assert page.goto(f"{url}/edit/pool?name=landing").status == 401
        assert page.locator("h2").inner_text() == "Editing needs the admin key"
        page.get_by_role("link", name="Back to the results").click()
        assert page.locator(".pool h2").inner_text() == "landing"
        assert "error" in call(f"{url}/edit/pool?name=landing").json


@pytest.mark.parametrize("name", [".", ".."])
def test_a_pool_whose_name_an_address_would_lose_is_refused(editor, name):
    editor.open("new").field("Name of the pool").fill(name)
    editor.field("Lines to try").fill("One")
    editor.press("Create the pool")
    assert "only dots" in editor.refusal
    assert call(f"{editor.url}/settings", {"pools": {name: {}}}, {"If-Match": "*"}, "PATCH").status == 400


def test_a_holdout_of_everyone_is_asked_about_together_with_any_loss(editor):
    editor.declare(POOL).show("h1", "h2").unfold("Goal")
    editor.field("Holdout").fill("100")
    editor.field("Time to do it in").fill("7")
    editor.press("Save the goal")
    assert "nobody will get" in editor.refusal and "Time to do it in" in editor.refusal
    assert editor.settings.holdout == 0.05
    editor.press("Yes, go on")
    assert editor.settings.holdout == 1
