import re
from datetime import date, timedelta
from typing import get_args

import msgspec
import pytest
from msgspec import UNSET

from stream_app import Pipeline
from stream_app.snapshots import (
    BestPage,
    Guardrail,
    Lift,
    Line,
    LineEarly,
    Measure,
    Metric,
    PoolEarly,
    Proof,
    Status,
    Traffic,
    Verdict,
    Winners,
    read_weights,
)
from stream_app.wording.advice import advice_on
from stream_app.wording.gains import lift_gain, page_gain
from stream_app.wording.units import goal_unit
from stream_app.wording.verdicts import early_findings, statement_on, statements, verdict_on

EMPTY = msgspec.structs.replace(read_weights(Pipeline({"pools": {"landing": {}}}).snapshot("landing")), policy=UNSET)
TEXTS = {"a": "Ship on Friday", "b": "Start free", "c": None}


def measure(unit):
    return Measure(reward="any", outcomes=None, after_ms=0, cap=None, unit=unit, description="")


def line(name, text, **keys):
    usual = {"slot": "headline", "weight": 0.02, "share": 0, "shown": 0, "retired": False, "pinned": False}
    return Line(id=name, text=text, **usual | keys)


def record(*verdicts, texts=TEXTS, **keys):
    lines = [line(name, text, pinned=name == "b") for name, text in texts.items()]
    usual = {"observations": 900, "mean_reward": 0.1, "sd_reward": 0.3, "measure": measure("rate"), "lines": lines}
    return msgspec.structs.replace(EMPTY, time="2026-03-01T00:00:00Z", verdicts=list(verdicts), **usual | keys)


def verdict(status, lines="a", slot="headline", **keys):
    return Verdict(slot=slot, status=status, lines=list(lines), **keys)


@pytest.mark.parametrize(
    ("given", "tone", "words"),
    [
        (verdict("best"), "good", "“Ship on Friday” is the best headline."),
        (
            verdict("best", chance=0.45),
            "good",
            "“Ship on Friday” is the best headline. The lead has narrowed since it was proved: its chance is now 45%.",
        ),
        (verdict("best", "ac", None), "good", "“Ship on Friday” and “c” are the best 2 lines."),
        (
            verdict("best", chance=0.99, untried=["c"], challengers=["b"]),
            "good",
            "“Ship on Friday” is the best headline. 1 line joined since, and may still do better. "
            "1 line is not yet tried.",
        ),
        (
            verdict("best", kept_off=["a"]),
            "bad",
            "“Ship on Friday” is the best headline, but the pin on “Start free” keeps it off the page.",
        ),
        (
            verdict("best", harms=["tickets"]),
            "bad",
            "“Ship on Friday” is the best headline, but it is surely worse on tickets.",
        ),
        (
            verdict("leaning", chance=0.999, days_left=20),
            "plain",
            "“Ship on Friday” leads for headline, but that is not proved yet. The chance that the leader is the best "
            "is >99%. That is not proof, since a chance that is looked at every day can get that high by luck.",
        ),
        (
            verdict("leaning", reason="early", chance=0.5),
            "early",
            "Early signs favour “Ship on Friday” for headline, but that is not a result yet.",
        ),
        (verdict("too_early"), "early", "Too early to name the best headline."),
        (
            verdict("better"),
            "good",
            "“Ship on Friday” is better than the control for headline. Another line may be as good, or better still.",
        ),
        (
            verdict("best", among=["a", "c"]),
            "good",
            "“Ship on Friday” is the best headline against “c”.",
        ),
        (verdict("equal"), "plain", "The lines for headline do about equally well."),
    ],
)
def test_a_slot_is_worded_as_the_model_judged_it(given, tone, words):
    (said,) = statements(record(given))
    assert (said.tone, str(said)) == (tone, words)


def test_contexts_with_the_same_winner_are_named_together():
    groups = [Winners({"device": value}, [best]) for value, best in (("mobile", "a"), ("other", "b"), ("tv", "a"))]
    assert verdict_on(record(verdict("by_context", groups=groups))).sentence == (
        "The best headline depends on device: “Ship on Friday” for mobile and device tv; "
        "“Start free” for any other device."
    )


def test_a_lead_that_rests_on_cut_rewards_says_so():
    assert "large rewards were cut down" in verdict_on(record(verdict("leaning", reason="outliers"))).note


def test_a_list_of_pools_gives_the_statement_that_matters_most():
    verdicts = verdict("too_early", slot="proof"), verdict("best"), verdict("too_early", reason="no_rival")
    assert len(statements(record(*verdicts))) == 2
    assert verdict_on(record(*verdicts)).tone == "good"
    assert verdict_on(record(*verdicts, ship=["b"])).sentence == "Shipped: everyone gets “Start free”."


def test_without_results_it_says_why():
    assert verdict_on(EMPTY).sentence == "Too early: no visitor has had the full 14 days to act."
    assert "have not varied in 900" in verdict_on(record(verdict("too_early"), sd_reward=0.0)).sentence


def test_long_copy_is_cut_twins_are_told_apart_and_right_to_left_copy_is_isolated():
    def said(**texts):
        return verdict_on(record(verdict("best"), texts=texts)).sentence.removesuffix(" is the best headline.")

    assert said(a="word\n" * 50) == f"“{' '.join(['word'] * 16)}…”"
    assert said(a="Same", b="Same") == "“Same” (a)"
    assert said(a="שבת") == "“\u2068שבת\u2069”"


def test_only_a_verdict_claims_a_lift_whatever_the_interval():
    counts = {"baseline": "control", "status": "measured", "observations": 9, "holdout_observations": 9}
    lift = Lift(**counts, difference=-0.012, interval=[-0.02, -0.01], relative=-0.12)
    lift.relative_interval = [-0.2, -0.1]
    assert str(lift_gain(record(lift=lift))).endswith("holdout: -12%, not proved; 90% interval -20% to -10%.")
    lift.verdict = "loss"
    assert lift_gain(record(lift=lift))[1:] == ("-12%", "a proved loss\n90% interval -20% to -10%", "bad")


def test_the_gain_has_its_unit_and_is_not_called_the_best_too_soon():
    page = BestPage(["a"], "control", 5.63, [5, 6], 4.4, 1.23, [0.5, 2], None, None)
    keys = {"best_page": page, "measure": measure("value"), "mean_reward": 5.0, "lines": []}
    assert str(page_gain(record(verdict("best"), **keys))) == (
        "The winning page against the control page: +1.23 per visitor, 5.63 against 4.40; 90% interval +0.50 to +2.00."
    )
    assert page_gain(record(verdict("leaning"), **keys)).label.startswith("The leading page")
    assert "which was not shipped" in page_gain(record(verdict("best"), ship=["b"], **keys)).label
    assert page_gain(record(verdict("too_early", reason="propensities"), **keys)) is None


@pytest.mark.parametrize(
    ("unit", "mean", "effect", "level", "change"),
    [
        ("rate", 0.1234, 0.02, "12.3%", "+2.0 points"),
        ("rate", 0.0057, 0.002, "0.57%", "+0.20 points"),
        ("value", 12_345.6, 900, "12,346", "+900 per visitor"),
        ("value", 1_000, 0.25, "1,000.00", "+0.25 per visitor"),
        ("active_days", 2.5, -0.5, "2.50", "-0.50 active days"),
    ],
)
def test_figures_have_enough_digits_to_tell_lines_apart(unit, mean, effect, level, change):
    found = goal_unit(record(measure=measure(unit), mean_reward=mean, lines=[line("a", None, weight=effect)]))
    assert (found.level(mean), f"{found.change(effect)} {found.name}") == (level, change)


def test_a_chance_that_leaves_out_untried_lines_says_so_since_the_table_counts_them():
    assert "the best of those tried is 99%" in verdict_on(record(verdict("leaning", chance=0.99, untried=["c"]))).note


def test_lines_that_were_never_compared_are_not_called_too_early():
    words = str(verdict_on(record(verdict("too_early", chance=0.5, reason="uncompared"))))
    assert words.startswith("No verdict for headline: the lines have not been tried against each other.")


def test_people_who_spend_little_are_not_said_to_leave():
    bait = line("b", "Start free", early=LineEarly(-0.2, [-0.3, -0.1], 0.38, True, []))
    pool = record(lines=[bait], early=PoolEarly(9, "sign_up", "unknown", 1, []), measure=measure("value"))
    assert list(map(str, early_findings(pool))) == ["“Start free” wins sign-ups (+38%), but they bring little value."]


def test_bait_is_named_whatever_the_other_lines_do():
    bait = line("b", "Start free", early=LineEarly(-0.2, [-0.3, -0.1], 0.38, True, []))
    found = early_findings(record(lines=[bait], early=PoolEarly(9, "sign_up", "foretells", 1, [])))
    assert list(map(str, found)) == [
        "“Start free” wins sign-ups (+38%), but they do not stay.",
        "Otherwise, sign-ups have foretold lasting use here.",
    ]


TICKETS = {
    "tickets": Metric(measure=measure("rate"), better="lower", since=None, windows=9, mean=0.04, lift=EMPTY.lift)
}
HARMED = {"harms": ["tickets"], "guardrails": [Guardrail("tickets", "harmed", "a", "b", 0.061, 0.031)]}
UNSETTLED = {"unsettled": ["tickets"], "guardrails": [Guardrail("tickets", "unsettled", "a", "b", 0.04, 0.031)]}


@pytest.mark.parametrize(
    ("given", "tone", "ending"),
    [
        (verdict("best", **HARMED), "bad", "but it is surely worse on tickets: 6.1% against 3.1%"),
        (verdict("leaning", **HARMED), "bad", "yet, and it is surely worse on tickets: 6.1% against 3.1%"),
        (verdict("equal", "b", **HARMED), "bad", "“Ship on Friday” is surely worse on tickets: 6.1% against 3.1%"),
        (
            verdict("too_early", "b", guardrails=HARMED["guardrails"]),
            "bad",
            "is surely worse on tickets: 6.1% against 3.1%",
        ),
        (verdict("better", **UNSETTLED), "plain", "but it is not shown to be safe on tickets: 4.0% against 3.1%"),
    ],
)
def test_a_harm_is_stated_as_a_gain_is(given, tone, ending):
    said = statement_on(record(watch=TICKETS), given)
    assert said.tone == tone and said.sentence.endswith(f"{ending} for “Start free”.")


def test_a_chance_over_99_percent_is_explained_wherever_it_is_no_win():
    proof = Proof("a", "b", 0.01, 0.004, 0.02, ratio=8.3, needed=40)
    note = statement_on(record(), verdict("leaning", chance=0.995, proof=proof)).note
    assert "is >99%. That is not proof" in note and note.endswith("is 8.3 to 1, and proof takes 40 to 1.")
    assert "by too little to matter" in statement_on(record(), verdict("equal", chance=0.995)).note


@pytest.mark.parametrize(
    ("verdicts", "offer", "words"),
    [
        ([verdict("best")], "ship", "Ship it."),
        ([verdict("better", days_left=300)], "ship", "Ship it."),
        (
            [verdict("best"), verdict("leaning", slot="button", days_left=3)],
            "ship",
            "Ship the winning page. Or come back in about 3 days, around 4 Mar 2026, for a verdict on button.",
        ),
        (
            [verdict("leaning", chance=0.9, days_left=20)],
            "",
            "Wait. If the lead is as it seems, a verdict comes in about 3 weeks, around 21 Mar 2026.",
        ),
        (
            [verdict("too_early", chance=0.6, days_left=200)],
            "pool",
            "Write bolder lines. If the lead is as it seems, a verdict takes about 7 months. "
            "If you leave it running, come back in about 4 weeks, around 31 Mar 2026.",
        ),
        ([verdict("too_early", chance=0.6)], "pool", "Write bolder lines."),
        ([verdict("leaning", chance=0.6, reason="early")], "pool", "Write bolder lines."),
        ([verdict("better", days_left=9)], "ship", "Ship it. Or come back in about 9 days, around 10 Mar 2026, to"),
        ([verdict("best"), verdict("too_early", slot="button")], "ship", "Ship the winning page. For button, no"),
        ([verdict("best", "c", guardrails=HARMED["guardrails"])], "ship", "Ship it."),
        ([verdict("too_early", "c", guardrails=HARMED["guardrails"])], "pool", "Retire the line that harms tickets"),
        ([verdict("too_early", "")], "", "Wait. Come back in about 7 days, around 8 Mar 2026,"),
        ([verdict("equal")], "pool", "Keep the line that you like"),
        ([verdict("best", **HARMED)], "pool", "Retire the line that harms tickets"),
        ([verdict("leaning", days_left=5, **HARMED)], "pool", "Retire the line that harms tickets"),
        ([verdict("best", days_left=9, **UNSETTLED)], "", "Wait before shipping. Come back in about 9 days"),
        ([verdict("best", **UNSETTLED)], "pool", "Ship only if you accept the risk on tickets"),
        ([verdict("best", kept_off=["a"])], "pool", "Unpin that line"),
        ([verdict("best", reason="fading")], "", "Wait to see whether the lead lasts."),
        ([verdict("by_context")], "", "Leave it running."),
        (
            [verdict("best", among=["a", "b"]), verdict("too_early", "c", among=["c"])],
            "",
            "Leave it running. Each group gets its own best line, which one page would lose. Come back in about 4",
        ),
        ([verdict("best"), verdict("too_early", reason="cached")], "", "Stop your CDN"),
        ([verdict("leaning", reason="outliers")], "", "Set `cap`"),
    ],
)
def test_a_pool_has_one_next_step(verdicts, offer, words):
    advice = advice_on(record(*verdicts))
    assert (advice.offer, advice.words[: len(words)]) == (offer, words)


@pytest.mark.parametrize(("days", "step"), [(5, "Wait."), (40, "Write bolder lines.")])
@pytest.mark.parametrize("days_left", [246, None])
def test_the_first_weeks_are_no_reason_to_give_up(days, step, days_left):
    history = Traffic([date(2026, 1, 1), date(2026, 1, 1) + timedelta(days)], [], [], [])
    words = advice_on(record(verdict("too_early", chance=0.6, days_left=days_left), history=history)).words
    assert words.startswith(step) and "ome back in about" in words


def test_a_pool_without_a_conversion_is_told_to_check_its_outcomes():
    assert advice_on(record(verdict("too_early", ""), mean_reward=0, sd_reward=0)).words.startswith("Check that")


def test_a_slot_that_nobody_logs_is_not_called_too_early():
    assert verdict_on(record(verdict("too_early", ""))).sentence == (
        "No verdict for headline: no impression with its lines has been counted."
    )


def test_nobody_is_told_to_wait_for_visitors_who_are_not_coming():
    pool = record(verdict("leaning", chance=0.9, days_left=20), early=PoolEarly(0, "activity", "unknown", 1, []))
    assert advice_on(pool).words.startswith("Send it more visitors")


@pytest.mark.parametrize("ending", [{"ship": ["a"]}, {"archived": True}])
@pytest.mark.parametrize("status", get_args(Status))
@pytest.mark.parametrize("reason", [None, "week", "early"])
def test_a_test_that_is_over_promises_nothing(ending, status, reason):
    pool = record(verdict(status, reason=reason, chance=0.9, days_left=20, challengers=["b"], untried=["c"]), **ending)
    said = " ".join([*map(str, statements(pool)), advice_on(pool).words])
    assert not re.search(r"\byet\b|weeks|[Ww]ait|Too early|so far|Ship it", said)


@pytest.mark.parametrize("given", [verdict("best", **HARMED), verdict("best", "b", guardrails=HARMED["guardrails"])])
def test_a_shipped_page_that_harms_is_not_green(given):
    pool = record(given, ship=["a"], watch=TICKETS)
    assert verdict_on(pool).tone == "bad" and advice_on(pool).words.startswith("Go back to testing")


@pytest.mark.parametrize(
    ("currency", "level", "change"),
    [("$", "$12.30", "-$1.50"), ("EUR", "12.30 EUR", "-1.50 EUR"), (None, "12.3", "-1.5")],
)
def test_money_has_its_currency(currency, level, change):
    money = msgspec.structs.replace(measure("value"), currency=currency)
    unit = goal_unit(record(measure=money, mean_reward=12.3, lines=[]))
    assert (unit.level(12.3), unit.change(-1.5)) == (level, change)
