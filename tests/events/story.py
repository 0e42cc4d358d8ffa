"""One story with everything that a format must carry, and the observations that follow from it."""

from tests.events.shapes import CRAWLER, SETTINGS

STORY_SETTINGS = SETTINGS + '[defaults]\nmodel = "plain"\ncontext = { device = ["mobile", "desktop"] }\n'
AS_OF = "2026-04-01"


def _event(type, id, day, **fields):
    return {"type": type, "id": id, "time": f"2026-03-{day:02}T10:00:00.250Z", **fields}


def _page(id, day, visitor, lines, device="mobile", **fields):
    return _event(
        "impression", id, day, pool="café", visitor=visitor, lines=lines, context={"device": device}, **fields
    )


_SECOND_DEVICE = _event("outcome", "o1", 11, visitor="ann-laptop", user="ann", name="report_saved", value=12)
STORY = [
    _page("i1", 4, "ann-phone", ["h2", "p7"], propensities=[0.1, 1], version=3, holdout=False),
    _page("i2", 5, "bob-laptop", ["h1", "p7"], "desktop", holdout=True),
    _page("i3", 5, "crawler", ["h1", "p7"], user_agent=CRAWLER),
    _page("i4", 5, "undefined", ["h2", "p7"]),
    _page("i5", 6, "cy-phone", ["h3"]),
    # Before any sign-up, which must not keep the later one from linking.
    _event("outcome", "o0", 5, visitor="ann-phone", name="report_previewed", value=0.5),
    _event("link", "l1", 6, visitor="ann-phone", user="ann"),
    _SECOND_DEVICE,
    _SECOND_DEVICE,
    _event("outcome", "o2", 12, user="ann", name="report_shared"),
    _event("outcome", "o3", 12, visitor="undefined", name="report_saved", value=100),
    _event("other", "x1", 7, visitor="bob-laptop", name="page_viewed"),
    _event("outcome", "o4", 25, visitor="cy-phone", name="report_saved", value=7),
]


def _observation(day, lines, device, holdout, reward, propensities=None):
    time = f"2026-03-{day:02}T10:00:00.250Z"
    page = {"lines": lines, "propensities": propensities, "context": {"device": device}, "holdout": holdout}
    return {"pool": "café", "phase": 1, "time": time, **page, "eligible": None, "reward": reward, "watch": {}}


OBSERVATIONS = [
    _observation(4, ["h2", "p7"], "mobile", False, 13.5, [0.1, 1]),
    _observation(5, ["h1", "p7"], "desktop", True, 0),
    _observation(6, ["h3"], "mobile", False, 0),
]
