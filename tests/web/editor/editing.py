"""Someone at the editor, in a real browser as narrow as a phone."""

from stream_app.times import DAY, now_ms
from tests.waiting import eventually
from tests.web.serving import call

POOL = {
    "slots": {"headline": {"lines": ["h1", "h2"]}},
    "lines": {"h1": {"text": "Reports, done"}, "h2": {"text": "Ship on Firday"}},
}


class Editor:
    """One person, with one pool open."""

    def __init__(self, page, served, name):
        self.page, (self.url, self.service), self.name = page, served, name

    def open(self, page="pool"):
        self.page.goto(f"{self.url}/edit/{page}?name={self.name}")
        return self

    def declare(self, table):
        assert call(f"{self.url}/settings", {"pools": {self.name: table}}, {"If-Match": "*"}, "PATCH").status == 200
        return self.open()

    def show(self, *lines):
        """Each to a visitor whose window has closed."""
        shown = {"type": "impression", "time": now_ms() - 20 * DAY, "pool": self.name}
        call(f"{self.url}/events", [{**shown, "visitor": f"{self.name}{line}", "lines": [line]} for line in lines])
        eventually(lambda: self.observations == len(lines))
        return self.open()

    @property
    def observations(self):
        return call(f"{self.url}/pools/{self.name}").json.get("observations")

    @property
    def settings(self):
        return self.service.rules.pool(self.name)

    @property
    def live(self):
        return [line.text for line in self.settings.lines.values() if not line.retired]

    @property
    def refusal(self):
        return self.page.get_by_role("alert").inner_text()

    def field(self, label):
        return self.page.get_by_label(label).locator("visible=true")

    def button(self, name):
        return (
            self.page.locator(f'[aria-label="{name}"], :is(button, a):text-is("{name}")').locator("visible=true").first
        )

    def press(self, name):
        with self.page.expect_navigation():
            self.button(name).press("Enter")
        assert self.page.evaluate("document.documentElement.scrollWidth") <= 360

    def type(self, *fields):
        """Into the field that has the focus, and those after it; then Enter."""
        for at, text in enumerate(fields):
            if at:
                self.page.keyboard.press("Tab")
            if text:
                self.page.keyboard.insert_text(text)
        with self.page.expect_navigation():
            self.page.keyboard.press("Enter")

    def unfold(self, title):
        self.page.locator("summary", has_text=title).press("Enter")
