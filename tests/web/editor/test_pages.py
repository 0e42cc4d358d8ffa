"""The editor on the real service, in a real browser as narrow as a phone, and by keyboard."""

from stream_app.times import DAY
from tests.waiting import eventually
from tests.web.editor.editing import POOL
from tests.web.serving import ADMIN_KEY, KEYS, serving_folder

MARKUP = """</textarea><img src=x onerror="document.title='run'"> & {{ 7 * 7 }} `a` "b" שלום"""


def test_a_pool_is_created_and_a_line_added_by_keyboard_alone(editor):
    page, keys = editor.open("new").page, editor.page.keyboard
    page.wait_for_selector("[name=name]:focus")
    editor.type(editor.name, "", "First\nSecond\nFirst", "", "", "")
    assert editor.refusal == "“First” is here twice."
    assert page.wait_for_selector("textarea[aria-invalid]:focus").input_value() == "First\nSecond\nFirst"
    keys.press("Control+End")
    editor.type(" again", "", "", "")
    editor.field("New line").focus()
    for text in ("Fourth", "Fifth"):
        page.wait_for_selector("[name=text]:focus")
        editor.type(text)
    assert editor.live == ["First", "Second", "First again", "Fourth", "Fifth"]
    assert editor.service.rules.document["pools"][editor.name].keys() == {"slots", "lines"}


def test_copy_stays_text(editor):
    editor.declare(POOL).field("New line").fill(MARKUP)
    editor.press("Add")
    assert editor.live[-1] == MARKUP
    editor.field("New line").fill(MARKUP)
    editor.press("Add")
    assert "already says this" in editor.refusal and editor.field("New line").input_value() == MARKUP
    for page in ("pool", "ship", "history"):
        assert "<img src=x" in editor.open(page).page.inner_text("main") and not editor.page.locator("img").count()
    editor.open().page.get_by_label(f"Edit {MARKUP}").press("Enter")
    assert editor.field("Words of").input_value() == MARKUP


def test_seen_words_become_a_new_line_unless_it_is_a_typo(editor):
    editor.declare(POOL).show("h1", "h2").press("Edit Ship on Firday")
    editor.field("Words of").fill("Ship on Friday")
    editor.field("It only fixes a typo").press("Space")
    editor.press("Save")
    assert editor.settings.lines["h2"].text == "Ship on Friday"
    editor.press("Undo")
    assert editor.settings.lines["h2"].text == "Ship on Firday"

    editor.press("Edit Reports, done")
    editor.field("Words of").fill("Reports\nin minutes")
    editor.press("Save")
    assert editor.live == ["Ship on Firday", "Reports\nin minutes"] and editor.settings.lines["h1"].retired
    assert editor.observations == 2


def test_pins_retirement_and_the_control_page_explain_their_limits(editor):
    editor.declare(POOL).press("Pin Reports, done")
    editor.press("Pin Ship on Firday")
    assert "Unpin “Reports, done” first" in editor.refusal
    editor.press("Retire Reports, done")
    editor.press("Retire Ship on Firday")
    assert "Add one first" in editor.refusal
    editor.unfold("1 retired line")
    editor.press("Bring back Reports, done")

    editor.unfold("Control page")
    editor.press("Set the control page")
    assert editor.refusal == "Choose 1 line."
    editor.page.get_by_role("radio", name="Reports, done").press("Space")
    editor.press("Set the control page")
    editor.press("Retire Reports, done")
    assert "on the control page" in editor.refusal

    editor.unfold("Add a slot")
    editor.field("Slot").fill("button")
    editor.field("Lines to try").fill("Start\nTry it")
    editor.press("Add the slot")
    assert editor.settings.control == ("h1", "start")


def test_two_editors_keep_each_others_work(editor, colleague):
    editor.declare(POOL)
    colleague.open()
    for person, text in ((editor, "Mine"), (colleague, "Theirs")):
        person.field("New line").fill(text)
        person.press("Add")
        person.press("Edit Reports, done")
        person.field("Words of").fill(f"{text} is better")
    editor.press("Save")
    colleague.press("Save")
    assert "someone else changed this" in colleague.refusal and "Mine is better" in colleague.refusal
    assert colleague.field("Words of").input_value() == "Theirs is better"
    assert editor.live == ["Mine is better", "Ship on Firday", "Mine", "Theirs"]

    editor.press("Retire Mine is better")
    colleague.press("Save")
    assert colleague.field("Your words").input_value() == "Theirs is better" and "Theirs is better" not in editor.live
    colleague.press("Add as a new line")
    assert editor.live[-1] == "Theirs is better"


def test_a_goal_that_is_sent_again_keeps_the_fields_that_another_editor_changed(editor, colleague):
    editor.declare(POOL).unfold("Goal")
    colleague.open()
    colleague.unfold("Goal")
    editor.field("Time to do it in").fill("7")
    editor.press("Save the goal")
    colleague.field("Events that count").fill("paid")
    colleague.press("Save the goal")
    assert "someone else changed this" in colleague.refusal
    colleague.press("Save the goal")
    assert (editor.settings.window, editor.settings.outcomes) == (7 * DAY, ("paid",))


def test_nothing_is_lost_without_consent_and_undo_brings_it_back(editor):
    editor.declare(POOL).show("h1", "h2").unfold("Goal")
    editor.field("Time to do it in").fill("7")
    editor.press("Save the goal")
    assert "Nothing has changed yet" in editor.refusal and editor.settings.window == 14 * DAY
    editor.press("Yes, go on")
    assert editor.settings.window == 7 * DAY
    eventually(lambda: editor.observations == 0)
    editor.press("Undo")
    eventually(lambda: editor.observations == 2)

    editor.press("Remove")
    assert editor.name in editor.service.rules.pools
    editor.press("Yes, go on")
    assert editor.name not in editor.service.rules.pools
    editor.press("Undo")
    eventually(lambda: editor.observations == 2)


def test_editing_a_discovered_pool_keeps_the_lines_that_it_found(editor):
    editor.show("a", "b", "c").press("Retire b")
    assert {name: line.retired for name, line in editor.settings.lines.items()} == {"a": False, "b": True, "c": False}


def test_a_person_edits_with_the_admin_key(browser, tmp_path):
    credentials = {"username": "me", "password": ADMIN_KEY}
    with (
        serving_folder(tmp_path, {"pools": {"a/b & é?": POOL}}, **KEYS, admin_key=ADMIN_KEY) as (url, service),
        browser.new_context(http_credentials=credentials) as context,
    ):
        page = context.new_page()
        page.goto(url)
        page.get_by_role("link", name="Edit", exact=True).press("Enter")
        page.get_by_label("Pin Reports, done").press("Enter")
        page.get_by_role("status").wait_for()
        assert service.rules.pool("a/b & é?").lines["h1"].pinned and service.history.entries()[0].author == "me"


def test_another_sites_form_changes_nothing(editor):
    editor.declare(POOL)
    action = f"{editor.url}/edit/pool?name={editor.name}"
    editor.page.goto(f'data:text/html,<form method=post action="{action}"><button name=action value=archive>Win')
    editor.page.click("button")
    assert "another site" in editor.page.inner_text("body") and not editor.settings.archived
