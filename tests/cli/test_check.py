import itertools
import json

import pytest

from tests.commands import run
from tests.events.shapes import SETTINGS, as_lines
from tests.events.story import STORY, STORY_SETTINGS
from tests.files.commands import write
from tests.kafka.broker import unique

IDS = itertools.count()
START, DAY = 1_772_582_400, 86_400


def page(visitor, pool="landing", **fields):
    return {"type": "impression", "time": START, "pool": pool, "visitor": visitor, "lines": ["a"], **fields}


def use(after=DAY, **fields):
    return {"type": "outcome", "time": START + after, "name": "saved", "id": next(IDS), **fields}


def link(visitor, user, after=60):
    return {"type": "link", "time": START + after, "visitor": visitor, "user": user}


def check(folder, content, *options, settings=""):
    path = write(folder / "events", content if isinstance(content, bytes) else as_lines(content))
    result = run("check", path, "--config", write(folder / "settings.toml", settings), "--json", *options)
    report = json.loads(result.stdout)
    assert result.exit_code == bool(report["problems"])
    return report


def test_it_shows_what_it_made_of_the_sample(tmp_path):
    report = check(tmp_path, as_lines(STORY, "segment"), "--format", "segment", settings=STORY_SETTINGS)
    assert {each["name"]: (each["taken_as"], each["count"]) for each in report["names"]} == {
        "copy_shown": ("impression", 5),
        "identify": ("link", 1),
        "report_saved": ("outcome", 4),
        "report_previewed": ("outcome", 1),
        "report_shared": ("outcome", 1),
        "page_viewed": ("ignored", 1),
    }
    lines = {"p7": 2, "h1": 1, "h2": 1, "h3": 1}
    assert report["pools"] == [{"pool": "café", "windows": 3, "rewarded": 1, "lines": lines}]
    assert report["outcomes"] == {"usable": 5, "reached": 4}
    assert report["rejections"][0]["place"].endswith("events:4")
    assert '"anonymousId":"undefined"' in report["rejections"][0]["record"]
    assert (report["problems"], report["warnings"], report["complete"]) == ([], [], True)


def test_people_get_tables_in_which_text_stays_text(tmp_path):
    events = [page("v", "[bold]x"), use(visitor="v"), {"type": "\x1b[2Jwipe"}, page("null")]
    shown = run("check", write(tmp_path / "events", as_lines(events))).stdout
    for expected in ("[bold]x", r"\x1b[2Jwipe", "1 of 1 (100%)", "1 rejected: no visitor", "events:4"):
        assert expected in shown


@pytest.mark.parametrize(
    ("format", "settings", "problem"),
    [
        ("amplitude", SETTINGS, "is read as amplitude, but looks like segment"),
        ("segment", SETTINGS + 'impression = "Copy_Shwon"', "copy_shown"),
        ("segment", '[events]\noutcomes = ["Report Saved"]', 'outcomes = ["report_saved"]'),
        ("segment", "", "No event is set as an outcome"),
        ("segment", SETTINGS + 'lines = "copy"', "no lines; events.lines looks for 'copy'"),
    ],
)
def test_it_says_why_a_vendors_events_do_not_match(tmp_path, format, settings, problem):
    (found,) = check(tmp_path, as_lines(STORY, "segment"), "--format", format, settings=settings)["problems"]
    assert problem in found


@pytest.mark.parametrize(
    ("events", "settings", "problem"),
    [
        ([], "", "no event has the type 'outcome'"),
        ([use(user="u")], "", "not one visitor was linked to a user"),
        ([use(visitor="cookie-1")], "", "visitors like 'v', but outcomes have visitors like 'cookie-1'"),
        ([use(user="v")], "", "'v' is a visitor on impressions and a user on outcomes"),
        ([use(user="u"), link("other", "u")], "", "links have visitors like 'other'"),
        ([use(user="a@b.test"), link("v", 42)], "", "users like '42', but outcomes have users like 'a@b.test'"),
        ([use(-5, visitor="v")], "", "no outcome falls from 0s to 14d after its impression"),
        ([use(visitor="v", pool="Landing")], "", "did you mean 'landing'?"),
        ([use(visitor="v")], '[defaults]\noutcomes = ["save"]', "saved"),
        ([use(account="acme")], "", 'needs unit = "account"'),
        ([use(visitor="v", time="soon")], "", "every outcome is rejected"),
        ([use(visitor="v", value=0)], "", "every outcome has the value 0"),
    ],
)
def test_it_says_why_no_outcome_reaches_an_impression(tmp_path, events, settings, problem):
    (found,) = check(tmp_path, [page("v"), *events], settings=settings)["problems"]
    assert problem in found


def test_it_points_out_settings_that_nothing_answers_to(tmp_path):
    settings = '[events]\noutcomes = ["report_saved", "report_shard"]\nvalue = "amount"\n'
    settings += '[defaults]\ncontext = { plan = ["free"] }\n[pools.cafe]\n'
    warnings = check(tmp_path, as_lines(STORY, "segment"), "--format", "segment", settings=settings)["warnings"]
    for warning, expected in zip(
        warnings, ("mean 'report_shared'?", "'amount'", "mean 'café'?", "'plan'"), strict=True
    ):
        assert expected in warning


@pytest.mark.parametrize("by_user", [False, True])
def test_it_points_out_a_reward_earned_within_a_minute_in_that_pool_only(tmp_path, by_user):
    events = []
    for at in range(20):
        who = {"user": f"u{at}"} if by_user else {"visitor": f"q{at}"}
        events += [page(f"q{at}", "quick"), link(f"q{at}", f"u{at}", 1), use(5, **who), use(DAY, **who)]
        events += [page(f"s{at}", "slow"), use(DAY, visitor=f"s{at}")]
    (warning,) = check(tmp_path, events)["warnings"]
    assert warning.startswith("quick: 100% of those who earn a reward (100% of visitors) earn it within a minute")
    assert check(tmp_path, events, settings='[defaults]\nafter = "1h"')["warnings"] == []


@pytest.mark.parametrize(("customers", "warned"), [(15, True), (5, False)])
def test_it_points_out_a_reward_from_existing_customers(tmp_path, customers, warned):
    events = []
    for at in range(20):
        events += [page(f"v{at}"), link(f"v{at}", f"u{at}", -DAY if at < customers else 600), use(user=f"u{at}")]
    warnings = check(tmp_path, events)["warnings"]
    assert ["75% of the reward comes from people who were already users" in each for each in warnings] == [
        True
    ] * warned
    assert check(tmp_path, events, settings='[defaults]\naudience = "new"')["warnings"] == []


def test_an_event_that_is_refused_is_not_said_to_be_missing(tmp_path):
    settings = SETTINGS + 'holdout = "pool"'
    (problem,) = check(tmp_path, as_lines(STORY, "posthog export"), "--format", "posthog", settings=settings)[
        "problems"
    ]
    assert "`holdout` is 'café', not true or false" in problem


@pytest.mark.parametrize(("visits", "warned"), [(8, True), (2, False)])
def test_it_tells_returning_visitors_from_reloads(tmp_path, visits, warned):
    times = [START + 60, *(START + 20 * DAY * visit for visit in range(visits))]
    events = [page(f"v{at}", time=time) for at in range(20) for time in times] + [use(visitor="v0")]
    report = check(tmp_path, events)
    assert report["impressions"] == {
        "trials": 20,
        "returning": 20 * (visits - 1),
        "parts_of_a_page": 0,
        "other_repeats": 20,
    }
    assert ["`revisit`" in each for each in report["warnings"]] == [True] * warned
    assert check(tmp_path, events, settings='[defaults]\nrevisit = "0s"')["warnings"] == []


@pytest.mark.parametrize(
    ("settings", "warned"),
    [
        ("", True),
        ('reward = "count"', True),
        ('reward = "any"', False),
        ('reward = "active_days"', False),
        ('outcomes = ["paid"]', False),
        ('reward = "any"\nwatch.saves = { outcomes = ["saved"], reward = "count" }', True),
    ],
)
def test_it_points_out_outcomes_without_ids_where_they_add_up(tmp_path, settings, warned):
    events = [page("v"), use(visitor="v", id=None), use(visitor="v", name="paid")]
    warnings = check(tmp_path, events, settings=f"[defaults]\n{settings}")["warnings"]
    assert ["1 outcome without an id" in each for each in warnings] == [True] * warned


@pytest.mark.parametrize(
    ("colleagues", "see_the_page", "said"),
    [(3, False, "75% of the use"), (3, True, "75% of the active"), (0, False, None)],
)
def test_it_suggests_accounts_where_colleagues_do_the_using(tmp_path, colleagues, see_the_page, said):
    events = []
    for team, member in itertools.product(range(12), range(1 + colleagues)):
        who = f"{team} {member}"
        if see_the_page or not member:
            events += [
                page(who, time=START + 3_600 * member),
                link(who, who, 3_600 * member + 60) | {"account": team + 1},
            ]
        events.append(use(user=who, account=team + 1))
    warnings = check(tmp_path, events)["warnings"]
    assert [said in each and 'unit = "account"' in each for each in warnings] == [True] * bool(said)
    assert check(tmp_path, events, settings='[defaults]\nunit = "account"')["warnings"] == []


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ('[defaults]\nunit = "account"', "no event has an account"),
        ('events.values = { saved = "total" }', "no 'saved' has an amount in 'total'"),
        ('events.values = { refunded = "-value" }', 'is negative already; write "--value"'),
        (
            'events.values = { refunded = "--value" }\n'
            'defaults.watch.back = { outcomes = ["refunded"], better = "lower" }',
            "prefers more of them",
        ),
        ('defaults.watch.saves = { outcomes = ["saved"], better = "lower" }', "'saved' adds to the goal"),
        ('events.values = { refund = "-value" }', "did you mean 'refunded'"),
        ('[defaults]\nwatch.back = { outcomes = ["refund"] }', "did you mean 'refunded'"),
    ],
)
def test_it_points_out_goals_that_the_events_do_not_bear_out(tmp_path, settings, said):
    events = [page("v"), use(visitor="v"), use(visitor="v", name="refunded", value=-5)]
    (warning,) = check(tmp_path, events, settings=settings)["warnings"]
    assert said in warning


@pytest.mark.parametrize(
    ("goal", "warned"),
    [
        ("", False),
        ('outcomes = ["saved"]', True),
        ('outcomes = ["saved"]\nreward = "any"', False),
        ('outcomes = ["saved"]\nwatch.net = { outcomes = ["saved", "refunded"] }', False),
    ],
)
def test_it_points_out_revenue_that_leaves_out_refunds(tmp_path, goal, warned):
    events = [page("v"), use(visitor="v", value=9), use(visitor="v", name="refunded", value=5)]
    settings = f'events.values = {{ saved = "value", refunded = "-value" }}\n[defaults]\n{goal}'
    warnings = check(tmp_path, events, settings=settings)["warnings"]
    assert ["'refunded' is not subtracted" in each for each in warnings] == [True] * warned


def test_it_points_out_a_name_that_comes_in_two_spellings(tmp_path):
    story = [*STORY, STORY[-1] | {"name": "Report_Saved"}]
    (warning,) = check(tmp_path, as_lines(story, "segment"), "--format", "segment", settings=SETTINGS)["warnings"]
    assert "'Report_Saved' is ignored, while 'report_saved' counts" in warning


def test_the_sample_is_shared_among_the_files(tmp_path):
    pages = write(tmp_path / "pages", as_lines(page(f"v{at}") for at in range(500)))
    uses = write(tmp_path / "uses", as_lines([use(visitor="v400")]))
    report = json.loads(run("check", pages, uses, "--records", 100, "--json").stdout)
    assert ([each["records"] for each in report["read"]], report["complete"]) == ([1, 99], False)
    assert "--records makes it larger" in report["problems"][0]


@pytest.mark.parametrize("command", ["check", "move"])
def test_kafka_is_not_reached_unless_the_settings_name_it(command):
    assert "set kafka.bootstrap" in run(command).stderr


def test_it_samples_the_topics_and_changes_nothing(tmp_path, broker):
    prefix, topic = unique("check"), unique("events")
    broker.create_topic(topic, partitions=2)
    producer = broker.producer()
    for record in as_lines(STORY, "amplitude").splitlines():
        producer.produce(topic, record)
    producer.flush()

    def checked(format):
        settings = f'{SETTINGS}[kafka]\nbootstrap = "{broker.bootstrap}"\nprefix = "{prefix}"\n'
        settings += f'[[sources]]\ntopic = "{topic}"\nformat = "{format}"\n'
        return json.loads(run("check", "--config", write(tmp_path / "settings.toml", settings), "--json").stdout)

    assert checked("amplitude")["outcomes"] == {"usable": 5, "reached": 4}
    assert 'set format = "amplitude" for it in [[sources]]' in checked("mixpanel")["problems"][0]
    groups = [group.group_id for group in broker.admin.list_consumer_groups().result().valid]
    assert not [name for name in (*broker.admin.list_topics().topics, *groups) if name.startswith(prefix)]
