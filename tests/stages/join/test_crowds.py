"""An id that many people share stands for none of them, and a late link takes an outcome from the wrong user."""

import pytest

from stream_app import limits
from stream_app.stages.messages import Events, Step
from stream_app.times import DAY, MINUTE
from tests.stages.job import Job, impression, link, member, outcome

MOST = limits.DEVICES_PER_PERSON


def guests(numbers, at=0):
    return [impression(at + n, f"v{n}", user="guest") for n in numbers]


@pytest.mark.parametrize(("devices", "every"), [(MOST, 2), (3 * MOST, DAY // 3)])
def test_one_person_with_many_devices_has_one_trial_and_keeps_their_payment(devices, every):
    events = [each for n in range(devices) for each in (impression(every * n, n), link(every * n + 1, n))]
    assert Job([*events, outcome(DAY, user="u1", value=500)]).rewards() == [500]


@pytest.mark.parametrize("shards", [1, 3])
def test_each_visitor_of_a_crowd_counts_alone(shards):
    events = [*guests(range(MOST + 1)), outcome(DAY, visitor="v3", user="guest"), *[outcome(DAY, user="guest")] * 9]
    job = Job(events, shards)
    assert job.rewards() == [n == 3 for n in range(MOST + 1)]
    assert (job.entries()["outcome", "unmatched", ""], job.pipeline.account()["pending"]) == (9, 0)


def test_a_crowd_whose_links_come_in_the_middle_of_a_round_is_found(monkeypatch):
    job = Job(shards=1).until(DAY)
    deliver, delayed = job.pipeline.stages.deliver, []

    def in_mid_round(deliveries):
        for each in deliveries:
            message = each.envelope.message
            if each.destination == "identity" and isinstance(message, Events):
                delayed.append(each)
                continue
            while delayed and isinstance(message, Step) and message.name == "user":
                deliver([delayed.pop(0)])
            deliver([each])

    monkeypatch.setattr(job.pipeline.stages, "deliver", in_mid_round)
    assert len(job.feed(*guests(range(2 * MOST))).until(2 * DAY).rewards()) == 2 * MOST


def test_a_guest_who_signs_up_before_the_crowd_is_known_is_their_own_user():
    job = Job([*guests([0]), impression(1, "phone", user="ann", pool="other"), link(MINUTE, "v0", "ann")]).until(DAY)
    job.feed(outcome(DAY, user="ann"), outcome(DAY, visitor="v0", value=10)).until(2 * DAY)
    assert job.feed(*guests(range(1, 2 * MOST), 2 * DAY)).rewards() == [11, 11] + [0] * (2 * MOST - 1)


@pytest.mark.parametrize("named", [{"visitors": "v7"}, {"users": "guest"}])
def test_a_crowd_is_not_erased_as_one_person(named):
    job = Job(guests(range(300))).until(DAY)
    job.pipeline.forget(**named)
    assert len(job.feed(*guests(range(300, 400), DAY)).rewards()) == 400 - ("visitors" in named)


def test_a_crowd_that_was_erased_while_it_was_small_does_not_take_every_later_visitor():
    job = Job(guests(range(10))).until(DAY)
    job.pipeline.forget(users="guest")
    for day in range(1, 11):
        job.feed(*guests(range(20 * day, 20 * day + 20), day * DAY)).until((day + 1) * DAY)
    assert len(job.rewards()) >= 210 - MOST


@pytest.mark.parametrize(
    ("unit", "bobs_team", "rewards"), [("person", "b", [1, 0]), ("account", "b", [1, 0]), ("account", "a", [1])]
)
def test_an_outcome_rewards_only_the_user_whose_link_was_earliest_though_it_came_last(unit, bobs_team, rewards):
    events = [impression(0, "a"), link(1, "a", "ann"), impression(2, "b"), link(3, "b", "bob")]
    events += [member(1, "ann", "a"), member(1, "bob", bobs_team), link(20, "pc", "bob"), outcome(30, visitor="pc")]
    job = Job(events, defaults={"unit": unit}).until(MINUTE).until(2 * MINUTE).feed(link(10, "pc", "ann"))
    assert job.rewards() == rewards
    assert (job.entries()["outcome", "used", ""], job.pipeline.account()["pending"]) == (1, 0)
