"""Sites that are set up rightly or wrongly, as traffic through the real stages."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stream_app.events.native import OTHER
from stream_app.times import DAY, HOUR, MINUTE
from stream_app.web.warnings import diagnose
from tests.web.scenes import Scene

HERO = {"window": "4d", "reward": "any", "outcomes": ["report_saved"], "holdout": 0, "lines": {"h1": {}, "h2": {}}}
NEIGHBOURS = {
    name: {"window": "4d", "outcomes": [goal], "holdout": 0, "lines": {f"{name}-a": {}, f"{name}-b": {}}}
    for name, goal in (("pricing", "plan_chosen"), ("docs", "key_created"))
}


def visit(pool, settings, person, time, signs_up, converts_after, by_visitor=False, **page):
    visitor, user, lines = f"{pool}-v{person}", f"{pool}-u{person}", list(settings["lines"])
    yield {"type": "impression", "pool": pool, "visitor": visitor, "lines": [lines[person % 2]], "time": time} | page
    if signs_up and not by_visitor:
        yield {"type": "link", "visitor": visitor, "user": user, "time": time + MINUTE}
    if converts_after is not None:
        who = {"visitor": visitor} if by_visitor else {"user": user}
        yield {"type": "outcome", "name": settings["outcomes"][0], "time": time + converts_after, **who}


def changed(kind, **fields):
    """A field may be a function of the event."""
    return lambda event: event | {k: v(event) if callable(v) else v for k, v in fields.items() if event["type"] == kind}


def without(kind):
    return lambda event: None if event["type"] == kind else event


class Fault(NamedTuple):
    cause: str
    """Words that the diagnosis must have."""
    alter: Callable = lambda event: event
    settings: dict = {}  # noqa: RUF012
    good_days: int = 0
    after_a_test: bool = False
    """Someone first sends one visit as it should be."""
    pool: str = "hero"
    events: dict = {}  # noqa: RUF012


def _in_one_account(event):
    user = event.get("user") or event["visitor"].replace("-v", "-u")
    return event | {"user": user, "account": user if user.endswith("0") else "personal"}


_VENDOR = {"outcomes": ["report_saved"]}
_TYPO = "“report_saved” is expected, but “report_savd” has come"
FAULTS = {
    "goal misspelt in the settings": Fault("“reprot_saved” is expected", settings={"outcomes": ["reprot_saved"]}),
    "goal misspelt by the sender": Fault(_TYPO, changed("outcome", name="report_savd")),
    "goal misspelt after a test": Fault(_TYPO, changed("outcome", name="report_savd"), after_a_test=True),
    "goal misspelt by a later release": Fault(_TYPO, changed("outcome", name="report_savd"), good_days=3),
    "goal under another name": Fault("No event is named “report_saved”", changed("outcome", name="export_done")),
    "guardrail misspelt": Fault(
        "“tiket_opened” is expected",
        changed("outcome", name=lambda e: "ticket_opened" if e["user"].endswith("0") else e["name"]),
        {"watch": {"tickets": {"outcomes": ["tiket_opened"]}}},
    ),
    "outcomes without a name": Fault("no name", changed("outcome", name=None)),
    "no outcomes": Fault("not one outcome|No event is named “report_saved”", without("outcome")),
    "no outcomes after a test": Fault("only 1 outcome|only 1 had one", without("outcome"), after_a_test=True),
    "no outcomes of any name": Fault("not one outcome|none had one", without("outcome"), {"outcomes": None}),
    "outcomes stop": Fault("None has come|No “report_saved” has come", without("outcome"), good_days=4),
    "no links": Fault("not one visitor was linked", without("link")),
    "no links after a test": Fault("only 1 visitor was linked", without("link"), after_a_test=True),
    "links of other visitors": Fault("not one visitor was linked", changed("link", visitor=lambda e: f"s{e['user']}")),
    "outcomes of other users": Fault("compare the `user`", changed("outcome", user=lambda e: f"{e['user']}@x.test")),
    "outcomes for a misspelt pool": Fault("name another pool", changed("outcome", pool="heroo")),
    "outcomes before `after`": Fault("or more after the page", settings={"after": "3d"}),
    "pool with letters swapped": Fault("“heor” is not declared", changed("impression", pool="heor")),
    "pool misspelt after a test": Fault(
        "“Hero” is not declared", changed("impression", pool="Hero"), after_a_test=True
    ),
    "pool misspelt by a later release": Fault("“heor” is not", changed("impression", pool="heor"), good_days=3),
    "pool under a longer name": Fault("“landing-page” is", changed("impression", pool="landing-page"), pool="landing"),
    "address as the pool": Fault("too few visitors", changed("impression", pool=lambda e: f"/?ref={e['visitor']}")),
    "text in place of a line's id": Fault("does not declare", changed("impression", lines=["Ship on Friday"])),
    "no visitor": Fault("junk id", changed("impression", visitor="undefined")),
    "one visitor for all": Fault("are of one person", changed("impression", visitor="VISITOR_ID")),
    "one visitor for a third": Fault(
        "are of one person",
        changed("impression", visitor=lambda e: "default" if e["visitor"][-1] in "123" else e["visitor"]),
        good_days=3,
    ),
    "one account for most": Fault("are of one account", _in_one_account, {"unit": "account"}, good_days=3),
    "outcomes worth 0": Fault("values come to 0", changed("outcome", value=0), {"reward": "sum"}),
    "outcomes in local time": Fault("dated before the page", changed("outcome", time=lambda e: e["time"] - 8 * HOUR)),
    "pages a year behind": Fault("their sender's clock", changed("impression", time=lambda e: e["time"] - 365 * DAY)),
    "links stop": Fault("what sends a link", without("link"), good_days=4),
    "outcomes' ids change": Fault("ids are still those", changed("outcome", user="someone"), good_days=4),
    "one line misspelt": Fault(
        "counted for “h2”", changed("impression", lines=lambda e: [e["lines"][0].replace("h2", "H2")])
    ),
    "a template for a line": Fault("placeholder", changed("impression", lines=["${line}"]), {"lines": None}),
    "nobody is new": Fault("is not new", changed("impression", user=lambda e: e["visitor"]), {"audience": "new"}),
    "all are taken for bots": Fault("as a bot's", changed("impression", user_agent="Googlebot/2.1")),
    "everyone is guest": Fault("over 100 devices", changed("impression", user="guest")),
    "propensities as percentages": Fault("impossible odds", changed("impression", propensities=[50])),
    "a line that is undefined": Fault("such as undefined", changed("impression", lines=["undefined"]), {"lines": None}),
    "holdout not logged": Fault("held out", settings={"holdout": 0.1}),
    "page logs nothing": Fault("no impression|It has no visitors|No event", without("impression")),
    "vendor's impression misspelt after a test": Fault(
        "“Copy shown” has come", changed("impression", type=OTHER, name="Copy shown"), after_a_test=True, events=_VENDOR
    ),
    "vendor's outcome misspelt after a test": Fault(
        _TYPO, changed("outcome", type=OTHER, name="report_savd"), after_a_test=True, events=_VENDOR
    ),
}


def broken(fault, beside_healthy, days=9, visitors=600):
    """The diagnoses at the end. Each healthy pool has twice the visitors, and one of them needs no links."""
    sent = {fault.pool: HERO} | (NEIGHBOURS if beside_healthy else {})
    own = {key: value for key, value in (HERO | fault.settings).items() if value is not None}
    scene = Scene({"pools": sent | {fault.pool: own}, "events": fault.events}, shards=1)
    if fault.after_a_test:
        scene.feed(visit(fault.pool, HERO, 10**9, scene.now, True, 2 * MINUTE), then_wait=HOUR)
    for day in range(days):
        events = []
        for pool, settings in sent.items():
            count = visitors * (1 if pool == fault.pool else 2)
            alter = fault.alter if pool == fault.pool and day >= fault.good_days else lambda event: event
            for at in range(day * count, (day + 1) * count):
                story = visit(pool, settings, at, scene.now, at % 5 == 0, None if at % 15 else HOUR, pool == "docs")
                events += filter(None, map(alter, story))
        scene.feed(events, then_wait=DAY if day < days - 1 else 2 * HOUR)
    return diagnose(scene.overview)


def healthy_quarter(seed, visitors, rate, steps_a_day=1, days=91):
    """The warnings that were ever raised. The window, the delays, the ids and the company vary with the seed.

    Some convert only late in the window, as after a free trial. A weekend has a third of the visitors, and nobody
    converts on one. The plain model keeps it quick: pages that are not drawn have no propensities, so no warning
    rests on the model.
    """
    draw = np.random.default_rng(seed)
    window, by_visitor, has_company = int(draw.choice([1, 7, 14, 30])), draw.random() < 0.3, draw.random() < 0.5
    mean_delay, sign_ups = window * DAY * draw.choice([0.002, 0.1, 0.4]), min(1, rate * draw.choice([1, 3, 10]))
    least_delay = int(window * DAY * draw.choice([0, 0, 0.7])) + 2 * MINUTE
    hero = HERO | {"window": f"{window}d", "holdout": 0.05}
    pools = {"hero": hero} | ({"pricing": NEIGHBOURS["pricing"]} if has_company else {})
    scene, waiting, people, warned = Scene({"pools": pools, "defaults": {"model": "plain"}}, shards=1), [], 0, {}
    first_day, step = scene.wait(int(draw.integers(7)) * DAY).now, DAY // steps_a_day
    while scene.now < first_day + days * DAY:
        for pool, settings in pools.items():
            daily, converting = (visitors, rate) if pool == "hero" else (200, 0.05)
            count = draw.poisson(daily / steps_a_day / (3 if _is_weekend(scene.now) else 1))
            for offset, luck, delay, lot in draw.random((count, 4)).tolist():
                people, time = people + 1, scene.now + int(offset * step)
                # An exponential delay, within the pool's window.
                delay = least_delay + int(
                    -mean_delay * np.log1p(delay * np.expm1((least_delay - window * DAY) / mean_delay))
                )
                after = (delay if pool == "hero" else HOUR) if luck < converting else None
                while after is not None and window > 1 and _is_weekend(time + after):
                    after += DAY
                signs_up, is_held_out = luck < max(sign_ups, converting), lot < settings["holdout"]
                waiting += visit(pool, settings, people, time, signs_up, after, by_visitor, holdout=is_held_out)
        due = [event for event in waiting if event["time"] < scene.now + step]
        waiting = [event for event in waiting if event["time"] >= scene.now + step]
        for found in diagnose(scene.feed(due, then_wait=step).overview):
            if found.level == "warning":
                warned.setdefault(found.name, ((scene.now - first_day) / DAY, found.detail))
    return warned


def _is_weekend(time):
    return (time // DAY + 3) % 7 >= 5
