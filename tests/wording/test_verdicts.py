import msgspec
import pytest

from stream_app import Pipeline
from stream_app.snapshots import (
    BestPage,
    Lift,
    Line,
    LineEarly,
    Measure,
    PoolEarly,
    Verdict,
    Winners,
    read_weights,
)
from stream_app.wording.units import goal_unit
from stream_app.wording.verdicts import (
    early_findings,
    gain_sentence,
    lift_sentence,
    slot_sentence,
    statements,
    verdict_on,
)

EMPTY = read_weights(Pipeline({"pools": {"landing": {}}}).snapshot("landing"))
TEXTS = {"a": "Ship on Friday", "b": "Start free", "c": None}


def measure(unit):
    return Measure(reward="any", outcomes=None, after_ms=0, cap=None, unit=unit, description="")


def line(name, text, **keys):
    usual = {"slot": "headline", "weight": 0.02, "share": 0, "shown": 0, "retired": False, "pinned": False}
    return Line(id=name, text=text, **usual | keys)


def record(*verdicts, texts=TEXTS, **keys):
    lines = [line(name, text, pinned=name == "b") for name, text in texts.items()]
    usual = {"observations": 900, "mean_reward": 0.1, "sd_reward": 0.3, "measure": measure("rate"), "lines": lines}
    return msgspec.structs.replace(EMPTY, verdicts=list(verdicts), **usual | keys)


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
            "“Ship on Friday” is the best headline, but it is surely worse on tickets than the other lines.",
        ),
        (
            verdict("leaning", chance=0.999, days_left=20),
            "plain",
            "“Ship on Friday” leads for headline, but that is not proved yet. The chance that the leader is the best "
            "is >99%. If the lead is as it seems, a verdict takes about 3 weeks more.",
        ),
        (
            verdict("leaning", reason="early", chance=0.5),
            "early",
            "Early signs favour “Ship on Friday” for headline, but that is not a result yet.",
        ),
        (verdict("too_early"), "early", "Too early to name the best headline."),
        (verdict("too_early", "", untried=["a"]), "early", "Too early to name the best headline."),
        (verdict("equal"), "plain", "The lines for headline do about equally well, so choose the one you like."),
    ],
)
def test_a_slot_is_worded_as_the_model_judged_it(given, tone, words):
    (said,) = statements(record(given))
    assert (said.tone, str(said), slot_sentence(record(given), given)) == (tone, words, words)


def test_contexts_with_the_same_winner_are_named_together():
    groups = [Winners({"device": value}, [best]) for value, best in (("mobile", "a"), ("other", "b"), ("tv", "a"))]
    assert verdict_on(record(verdict("by_context", groups=groups))).sentence == (
        "The best headline depends on device: “Ship on Friday” for mobile and device tv; "
        "“Start free” for any other device."
    )


def test_a_lead_that_rests_on_cut_rewards_says_what_to_set():
    assert "`cap`" in verdict_on(record(verdict("leaning", reason="outliers"))).note


def test_a_list_of_pools_gives_the_statement_that_matters_most():
    verdicts = verdict("too_early", slot="proof"), verdict("best"), verdict("too_early", reason="no_rival")
    assert len(statements(record(*verdicts))) == 2
    assert verdict_on(record(*verdicts)).tone == "good"
    assert verdict_on(record(*verdicts, ship=["b"])).sentence == "Shipped: everyone gets “Start free”."


def test_without_results_it_says_why():
    assert verdict_on(EMPTY, "the first are due in 3 days").sentence == "Too early: the first are due in 3 days."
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
    assert lift_sentence(record(lift=lift)) == ""
    lift.verdict = "loss"
    assert lift_sentence(record(lift=lift)) == (
        "The pages shown have done about 12% worse (1.2 points) than the holdout's."
    )


def test_the_gain_has_its_unit_and_is_not_called_the_best_too_soon():
    page = BestPage(["a"], "control", 5.63, [5, 6], 4.4, 1.23, [0.5, 2], None, None)
    keys = {"best_page": page, "measure": measure("value"), "mean_reward": 5.0, "lines": []}
    assert gain_sentence(record(verdict("best"), **keys)) == (
        "The best page gives 5.63, against 4.40 for the control page: +1.23 per visitor (90% interval +0.50 to +2.00)."
    )
    assert gain_sentence(record(verdict("leaning"), **keys)).startswith("The page that leads so far")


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
    assert "the best of those tried is 99%" in slot_sentence(record(), verdict("leaning", chance=0.99, untried=["c"]))


def test_lines_that_were_never_compared_are_not_called_too_early():
    words = slot_sentence(record(), verdict("too_early", chance=0.5, reason="uncompared"))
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
