"""Who counts: people who come back, change device or join a team, and events that come late, again or in pieces."""

import pytest

from stream_app.times import DAY, HOUR, MINUTE
from tests.stages.job import Job, impression, link, member, outcome

SLOTS = {"headline": {"lines": ["a", "b"]}, "button": {"lines": ["x", "y"]}}
TEAMS = {"unit": "account"}


def history(events, **config):
    return Job(events, **config)


def live(events, **config):
    job = Job(**config)
    for event in sorted(events, key=lambda event: event["time"]):
        job.pipeline.advance(event["time"])
        job.feed(event)
    return job


both_ways = pytest.mark.parametrize("run", [history, live])


@both_ways
@pytest.mark.parametrize(("back_at", "expected"), [(194 * DAY - 1, [0]), (194 * DAY, [0, 1])])
def test_a_visitor_is_a_repeat_until_revisit_after_the_windows_end(run, back_at, expected):
    assert run([impression(), impression(back_at), outcome(back_at + 1)]).rewards() == expected


@both_ways
@pytest.mark.parametrize("links", [[], [link(1)]])
def test_returning_visitors_are_told_from_other_repeats(run, links):
    job = run([impression(), impression(DAY), impression(20 * DAY), impression(30 * DAY), *links]).until(48 * DAY)
    assert (job.entries()["impression", "repeat", ""], job.entries()["impression", "repeat", "returning"]) == (1, 2)


@both_ways
@pytest.mark.parametrize("laptop_at", [DAY, 40 * DAY, 150 * DAY])
def test_a_second_device_is_a_repeat_though_its_login_comes_after_the_page(run, laptop_at):
    events = [impression(), link(MINUTE), impression(laptop_at, "laptop"), link(laptop_at + MINUTE, "laptop")]
    assert run([*events, outcome(2 * DAY, user="u1"), outcome(laptop_at + DAY, user="u1")]).rewards() == [
        1 + (laptop_at == DAY)
    ]


@both_ways
@pytest.mark.parametrize("login_at", [3 * DAY, 4 * DAY + HOUR])
def test_use_on_a_second_device_counts_though_it_names_no_user(run, login_at):
    events = [impression(), link(MINUTE), outcome(DAY), impression(3 * DAY - 1, "laptop"), link(login_at, "laptop")]
    job = run([*events, outcome(4 * DAY, visitor="laptop", value=10), outcome(DAY, visitor="laptop", value=100)])
    assert job.rewards() == [11]
    assert (job.entries()["outcome", "used", ""], job.entries()["outcome", "unmatched", ""]) == (2, 1)
    assert job.pipeline.account()["pending"] == 0


@both_ways
def test_use_on_a_shared_computer_counts_for_the_user_it_names_or_else_for_its_first(run):
    events = [each for n in (1, 2) for each in (impression(n, n), link(5, n, n), link(n * DAY, "desk", n))]
    events += [outcome(5 * DAY, visitor="desk"), outcome(5 * DAY, visitor="desk", user=2, value=10)]
    assert run(events).rewards() == [1, 10]


@both_ways
def test_a_user_inherits_the_window_that_closed_before_the_sign_up(run):
    events = [impression(), link(30 * DAY), impression(40 * DAY, "laptop"), link(40 * DAY + 1, "laptop")]
    assert run([*events, outcome(41 * DAY, user="u1")]).rewards() == [0]


@both_ways
def test_two_windows_that_opened_before_the_person_was_known_are_both_trials(run):
    events = [impression(), impression(HOUR, "laptop"), link(2 * HOUR), link(3 * HOUR, "laptop")]
    assert run([*events, outcome(DAY, user="u1")]).rewards() == [1, 1]


@both_ways
def test_an_impression_that_was_a_repeat_stands_in_nobodys_way(run):
    events = [impression(), link(1), link(2, "laptop"), impression(5 * DAY, "laptop"), impression(16 * DAY, "laptop")]
    assert run([*events, outcome(17 * DAY, user="u1")], defaults={"revisit": "0s"}).rewards() == [0, 1]


@both_ways
@pytest.mark.parametrize(("revisit", "expected"), [("180d", [1]), ("0s", [1, 10])])
def test_a_device_that_changes_hands_credits_each_user_in_turn(run, revisit, expected):
    events = [impression(), link(1), impression(100 * DAY), link(100 * DAY + 1, user="u2")]
    events += [outcome(DAY, user="u1"), outcome(101 * DAY, user="u2", value=10), outcome(101 * DAY, user="u1")]
    assert run(events, defaults={"revisit": revisit}).rewards() == expected


@both_ways
def test_the_new_audience_leaves_out_a_customer_with_a_new_cookie(run):
    events = [link(0, "old"), impression(60 * DAY, "new"), link(60 * DAY + 1, "new"), outcome(61 * DAY, user="u1")]
    job = run(events, defaults={"audience": "new"})
    assert (job.rewards(), job.entries()["impression", "excluded", "not new"]) == ([], 1)


@both_ways
def test_a_link_lasts_as_long_as_its_window(run):
    payments = [outcome(day * DAY, user="u1", value=10) for day in range(1, 180, 30)]
    assert run([impression(), link(1), *payments], defaults={"window": "180d"}).rewards() == [60]


@both_ways
def test_a_loyal_user_with_a_new_cookie_each_day_earns_in_full(run):
    events = [each for day in range(60) for each in (impression(day * DAY, day), link(day * DAY + 1, day))]
    assert run([*events, *(outcome(day * DAY + 2, user="u1") for day in range(60))]).rewards() == [14]


def test_a_nightly_export_of_the_last_month_is_learned_from_once():
    stories = [[impression(day * DAY, day), outcome(day * DAY + 1, visitor=day, id=day)] for day in range(10)]
    job = Job(defaults={"revisit": "0s"}, shards=1)
    for night in range(1, 45, 2):
        job.until(night * DAY).feed(*(event for story in stories[max(0, night - 30) : night] for event in story))
    assert job.rewards() == [1] * 10


@pytest.mark.parametrize(("again_at", "windows"), [(106 * DAY, 1), (300 * DAY, 2)])
def test_a_closed_window_is_remembered_for_at_least_90_days(again_at, windows):
    job = Job([impression()], defaults={"revisit": "0s"}).until(17 * DAY).feed(link(0, "other")).until(again_at)
    assert len(job.feed(impression()).rewards()) == windows


@pytest.mark.parametrize("first", [0, 1])
def test_history_may_come_in_either_order_within_grace(first):
    parts = [impression(), outcome(DAY)]
    job = Job().until(50 * DAY).feed(parts[first]).until(53 * DAY - 1).feed(parts[1 - first])
    assert job.rewards() == [1]


def test_settling_windows_count_at_once_and_late_events_revise_them():
    job = Job([impression(), impression(0, "v2")]).until(14 * DAY)
    figures = [job.pipeline.snapshot("landing")]
    figures.append(job.feed(outcome(13 * DAY)).until(16 * DAY).pipeline.snapshot("landing"))
    figures.append(job.until(17 * DAY).pipeline.snapshot("landing"))
    seen = [(each["observations"], each["settling"], each["mean_reward"]) for each in figures]
    assert seen == [(0, 2, 0), (0, 2, 0.5), (2, 0, 0.5)]


def test_an_outcome_after_its_window_has_closed_is_late():
    job = Job([impression()]).until(17 * DAY).feed(outcome(DAY), outcome(17 * DAY))
    assert job.rewards() == [0]
    assert (job.pipeline.account()["unmatched"], job.pipeline.account()["late"]) == (2, 1)


def test_impressions_that_come_after_their_outcomes_were_let_go_make_no_zeros():
    job = Job().until(DAY).feed(outcome(DAY)).until(5 * DAY).feed(impression(), impression(0, "v2"))
    assert (job.rewards(), job.entries()["impression", "excluded", "late"]) == ([], 2)


def test_such_impressions_count_if_the_outcomes_are_sent_again():
    job = Job().until(DAY).feed(outcome(DAY)).until(5 * DAY).feed(impression(), impression(1, "v2"))
    assert job.until(6 * DAY).feed(outcome(DAY)).rewards() == [1, 0]


@pytest.mark.parametrize(("outage_days", "lost"), [(9, False), (18, True)])
def test_windows_are_held_open_for_a_fortnight_while_outcomes_have_stopped(outage_days, lost):
    job, missed = Job(defaults={"window": "1d"}, shards=1), []
    for step in range(2 * (10 + outage_days)):
        at, visitors = step * DAY // 2, [f"{step}-{n}" for n in range(100)]
        job.until(at).feed(*(impression(at, visitor) for visitor in visitors))
        missed += [outcome(at, visitor=visitor) for visitor in visitors]
        if step < 20:
            job.feed(*missed)
            missed = []
    job.feed(missed.pop()).until(at + HOUR).until(at + 6 * HOUR).feed(*missed)
    assert (0 in job.rewards()) == lost


def test_an_impression_from_before_a_closed_window_is_late():
    job = Job([impression(DAY)]).until(20 * DAY).feed(impression())
    assert (job.rewards(), job.entries()["impression", "repeat", "late"]) == ([0], 1)


def test_a_window_on_one_device_keeps_its_users_outcome_for_a_link_that_comes_days_late():
    job = Job([impression(), impression(1, "laptop"), link(HOUR), outcome(DAY, user="u1")]).until(10 * DAY)
    assert job.feed(link(2 * HOUR, "laptop")).rewards() == [1, 1]


@both_ways
def test_what_any_member_does_counts_once_for_the_window_that_brought_the_account(run):
    events = [impression(), link(1), member(2), member(DAY, "u2"), member(2 * DAY, "u3")]
    events += [outcome(3 * DAY, user="u1", visitor="v1", account="t1"), outcome(3 * DAY, user="u2", value=10)]
    events += [outcome(4 * DAY, account="t1", value=100), outcome(4 * DAY, user="u9", value=1000)]
    events += [impression(5 * DAY, "v3"), link(5 * DAY + 1, "v3", "u3"), impression(6 * DAY, "loner", user="u9")]
    job = run([*events, outcome(7 * DAY, user="u9", value=5)], defaults=TEAMS)
    assert (job.rewards(), job.pipeline.account()["repeat"], job.pipeline.account()["pending"]) == ([111, 5], 1, 0)


@both_ways
def test_a_user_in_two_accounts_counts_for_the_one_an_event_names_or_else_for_both(run):
    events = [each for n in (1, 2) for each in (impression(n, n), link(5, n, n), member(6, n, f"t{n}"))]
    events += [member(7, "u3", "t1"), member(8, "u3", "t2"), outcome(DAY, user="u3")]
    assert run([*events, outcome(DAY, user="u3", account="t2", value=10)], defaults=TEAMS).rewards() == [1, 11]


@both_ways
def test_a_colleagues_use_counts_though_it_names_only_their_device(run):
    events = [
        impression(),
        link(1),
        member(2),
        link(DAY, "v2", "u2"),
        member(DAY, "u2"),
        outcome(2 * DAY, visitor="v2"),
    ]
    assert run(events, defaults=TEAMS).rewards() == [1]


@both_ways
def test_what_someone_does_in_any_account_counts_for_the_page_that_they_saw(run):
    events = [impression(), link(1), member(2), outcome(DAY, user="u1", account="t2")]
    assert run(events, defaults=TEAMS).rewards() == [1]


def test_an_account_of_5000_members_earns_what_they_all_do():
    events = [impression(), link(1, user=0), *(member(2 + n, n) for n in range(5000))]
    assert Job([*events, *(outcome(DAY, user=n) for n in range(5000))], defaults=TEAMS).rewards() == [5000]
