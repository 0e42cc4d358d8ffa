import pytest

from stream_app.times import DAY
from stream_app.web.dashboard.verdict import verdict_on
from stream_app.web.dashboard.weights import Lift, Line, Weights
from stream_app.web.overview import OpenWindows

GAIN = Lift(difference=0.012, interval=(0.002, 0.022), relative=0.12)
LOSS = Lift(difference=-0.008, interval=(-0.015, -0.001), relative=-0.08)
UNCLEAR = Lift(difference=0.05, interval=(-0.001, 0.101), relative=0.5)


def slot(chance, name="headline", text="Ship on Friday", width=0.02):
    interval = (-width, width)
    return [Line(f"{name}1", name, None, 0, interval, 1 - chance), Line(f"{name}2", name, text, 0, interval, chance)]


def judged(lines, lift=None, **figures):
    weights = Weights(**{"observations": 900, "mean_reward": 0.1, "sd_reward": 0.3, **figures}, lines=lines)
    weights.lift = lift or Lift()
    return tuple(verdict_on(weights, OpenWindows(), 0))


def test_before_any_observation_it_says_when_results_are_due():
    assert verdict_on(Weights(), OpenWindows(), 0).sentence == "Too early: no window has opened yet."
    sentence = verdict_on(Weights(), OpenWindows(1_234, first_due=20 * DAY), 7 * DAY).sentence
    assert sentence == "Too early: the first of 1,234 open windows closes in 13 days."


def test_provisional_outcomes_never_change_it():
    weights = Weights(900, 0.1, 0.3, slot(0.6))
    assert verdict_on(weights, OpenWindows(9_000, 8_000), 0) == verdict_on(weights, OpenWindows(), 0)


@pytest.mark.parametrize(
    ("chance", "lift", "tone", "sentence"),
    [
        (0.89, UNCLEAR, "early", "Too early: “Ship on Friday” leads, but its chance of being best is only 89%."),
        (0.9, None, "plain", "“Ship on Friday” is probably the best headline."),
        (0.95, UNCLEAR, "good", "“Ship on Friday” is the best headline."),
        (
            0.99,
            GAIN,
            "good",
            "“Ship on Friday” is the best headline, and pages earn about 12% more than the holdout's.",
        ),
        (
            0.99,
            LOSS,
            "bad",
            "“Ship on Friday” is the best headline, but pages earn about 8.0% less than the holdout's.",
        ),
        (0.6, GAIN, "good", "It is too early to name a best line, but pages earn about 12% more than the holdout's."),
        (0.6, LOSS, "bad", "It is too early to name a best line, and pages earn about 8.0% less than the holdout's."),
    ],
)
def test_it_claims_no_more_than_the_evidence(chance, lift, tone, sentence):
    assert judged(slot(chance), lift) == (tone, sentence)


def test_of_several_slots_it_names_the_sure_line_that_adds_most():
    lines = slot(0.93, "proof", "Loved") + slot(1.0, "button", "Start") + slot(0.96)
    lines[1].weight, lines[3].weight, lines[5].weight = 0.03, 0.01, 0.02
    assert judged(lines)[1] == "“Ship on Friday” is the best headline."


def test_a_lift_without_a_ratio_is_given_in_reward_units():
    assert "about 2.5 more than" in judged(slot(0.6), Lift(difference=2.5, interval=(1, 4)))[1]


def test_lines_that_are_surely_alike_are_not_too_early_for_ever():
    assert judged(slot(0.6, width=0.004)) == (
        "plain",
        "The lines do about equally well: none moves the reward by 5.0%.",
    )


def test_a_line_without_a_live_rival_wins_nothing():
    lines = [Line("a", p_best=1.0), Line("b", weight=1.0, p_best=0.0, retired=True)]
    assert judged(lines) == ("plain", "There is nothing to compare: no slot has two live lines.")


def test_rewards_that_never_varied_say_nothing():
    assert judged(slot(0.99), sd_reward=0.0) == ("early", "Too early: rewards have not varied in 900 observations.")


def test_the_plain_model_claims_no_certainty():
    sentence = judged([Line("a", weight=-0.1), Line("b", weight=0.1)])[1]
    assert sentence == "“b” has the highest weight, but the plain model cannot say how sure it is."


def test_long_copy_is_cut_and_other_scripts_are_isolated():
    assert (
        judged(slot(0.99, text="word\n" * 50))[1] == f"“\u2068{' '.join(['word'] * 12)}…\u2069” is the best headline."
    )
    assert judged(slot(0.99, text="שבת"))[1] == "“\u2068שבת\u2069” is the best headline."
