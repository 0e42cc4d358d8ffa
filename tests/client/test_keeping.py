"""Tokens, `ship`, resets and previews. Each rule is put to the sampler and to the JavaScript client alike."""

import random
from collections import Counter

import pytest

from stream_app import Pipeline
from stream_app.client import Sampler
from stream_app.errors import InputError
from stream_app.times import DAY
from tests.client.node import Node
from tests.client.records import SLOTS, changed, favouring, record_of

NOW = 1_800_000_000_000
RECORD = record_of(holdout=0)
FIRST, TURNED = favouring(RECORD, "h1", "p1", "p2"), favouring(RECORD, "h3", "p3", "p4")
TOKEN_OF_RELEASE_2 = "1800000000000.0.2598767a-ef7be9b3-8fa2b724"
ON_REQUEST = """
const sampler = await follow({ url: "", pool: "landing", every: 1e9 });
sampler.close();
for (let asked; (asked = (await pause()).value); ) {
  const { policy, time, visitors, options } = JSON.parse(asked);
  [sampler.policy, Date.now] = [policy, () => time];
  console.log(JSON.stringify(visitors.map((visitor, at) => sampler.draw(visitor, options[at]))));
}
"""


def in_python(record, visitors, options, eligible, time):
    sampler = Sampler(record)
    pages = [sampler.draw(each, None, eligible, time=time, **how) for each, how in zip(visitors, options, strict=True)]
    keys = ("lines", "propensities", "slots", "text", "holdout", "token", "preview", "properties")
    return [{key: getattr(page, key) for key in keys} | {"impression": page.impression()} for page in pages]


@pytest.fixture(scope="module")
def in_javascript():
    with Node(ON_REQUEST) as running:

        def draw(record, visitors, options, eligible, time):
            running.paused()
            options = [how if eligible is None else how | {"eligible": eligible} for how in options]
            return running.ask(policy=Sampler(record).policy, time=time, visitors=visitors, options=options)

        yield draw


@pytest.fixture(params=["python", "javascript"])
def draws(request):
    """Gives a visitor's page for each set of options."""
    draw = in_python if request.param == "python" else request.getfixturevalue("in_javascript")

    def pages(record, options, eligible=None, time=NOW):
        return draw(record, [f"v{number}" for number in range(len(options))], options, eligible, time)

    return pages


@pytest.fixture
def draw(draws):
    return lambda record, eligible=None, time=NOW, **options: draws(record, [options], eligible, time)[0]


def token_of(record):
    return Sampler(record).draw("v0", time=NOW).token


def test_a_page_is_kept_for_its_window_and_no_longer(draw):
    first = draw(FIRST)
    assert (first["lines"], first["token"]) == (["h1", "p1", "p2"], token_of(FIRST))
    again = draw(TURNED, keep=first["token"], time=NOW + 14 * DAY - 1)
    assert (again["lines"], again["token"]) == (first["lines"], first["token"])
    assert draw(TURNED, keep=again["token"], time=NOW + 14 * DAY)["lines"] == ["h3", "p3", "p4"]


@pytest.mark.parametrize(
    ("record", "eligible", "lines"),
    [
        (changed(TURNED, h1={"retired": True}), None, ["h3", "p1", "p2"]),
        (changed(TURNED, h2={"pinned": True}), None, ["h2", "p1", "p2"]),
        (TURNED, ["h1", "h3", "p2", "p4"], ["h1", "p2", "p4"]),
        (
            TURNED | {"slots": [{"name": "headline", "pick": 3}, {"name": "proof", "pick": 1}]},
            None,
            ["h1", "h2", "h3", "p1"],
        ),
        (changed(TURNED, h3={"pinned": True}) | {"ship": ["p4", "h2", "p1"]}, None, ["h2", "p1", "p4"]),
        (TURNED | {"salt": 7}, None, ["h3", "p3", "p4"]),
        (TURNED | {"pool": "pricing"}, None, ["h3", "p3", "p4"]),
    ],
    ids=["retired", "pinned", "not eligible", "other picks", "shipped", "reset", "another pool"],
)
def test_a_kept_page_gives_way_only_as_far_as_it_must(draw, record, eligible, lines):
    page = draw(record, eligible, keep=token_of(FIRST))
    assert page["lines"] == lines
    assert draw(favouring(record, "h1"), eligible, keep=page["token"])["lines"] == lines


def test_a_kept_page_stays_on_its_side_of_the_holdout_until_a_page_is_shipped(draw):
    everyone = FIRST | {"holdout": RECORD["holdout"] | {"share": 1, "control": ["h2", "p2", "p3"]}}
    held, sampled = draw(FIRST, keep=token_of(everyone)), draw(everyone, keep=token_of(FIRST))
    assert (held["holdout"], held["lines"]) == (True, ["h2", "p2", "p3"])
    assert (sampled["holdout"], sampled["lines"]) == (False, ["h1", "p1", "p2"])
    for options in ({}, {"keep": held["token"]}):
        shipped = draw(everyone | {"ship": ["h3", "p1", "p4"]}, **options)
        assert (shipped["holdout"], shipped["lines"]) == (False, ["h3", "p1", "p4"])


def test_a_new_control_page_fills_only_the_places_that_a_kept_one_leaves_open(draw):
    def holding(record, *control):
        return record | {"holdout": RECORD["holdout"] | {"share": 1, "control": list(control)}}

    token = token_of(holding(FIRST, "h1", "p1", "p2"))
    page = draw(holding(changed(FIRST, p2={"retired": True}), "h2", "p3", "p4"), keep=token)
    assert (page["lines"], page["propensities"]) == (["h1", "p1", "p3"], [1, 1, 1])


def test_the_settings_reach_the_page(draw):
    pool = {"slots": SLOTS, "window": "1d", "holdout": 1, "ship": ["h2", "p3", "p4"]}
    page = draw(Pipeline({"pools": {"landing": pool}}).snapshot("landing"))
    assert (page["lines"], page["holdout"]) == (pool["ship"], False)
    record = Pipeline({"pools": {"landing": {"slots": SLOTS, "window": "1d"}}}).snapshot("landing")
    kept = [draw(record, keep=page["token"], time=NOW + age)["token"] == page["token"] for age in (DAY - 1, DAY)]
    assert kept == [True, False]


def test_a_shipped_line_that_is_not_eligible_is_replaced(draw):
    assert draw(FIRST | {"ship": ["h3", "p1", "p4"]}, ["h2", "p1", "p2", "p4"])["lines"] == ["h2", "p1", "p4"]


def test_a_damaged_or_forged_token_gives_a_whole_page_of_live_lines(draws):
    rng, token = random.Random(1), token_of(FIRST)
    codes = "-".join(line["code"] for line in Sampler(FIRST).policy["lines"])
    tokens = [f"{NOW}.0.{codes}", f"{NOW}.1.{codes[:8]}-{codes[:8]}", f"{NOW}.0.constructor", "9" * 5_000 + ".0.a"]
    tokens += ["", "undefined", "..", "\ud800", None, 7, ["a"], *(token[:cut] for cut in range(len(token)))]
    for _ in range(300):
        at = rng.randrange(len(token))
        tokens.append(token[:at] + rng.choice("019af.-%é\0") + token[at + rng.randrange(3) :])
    for page in draws(changed(TURNED, p1={"retired": True}), [{"keep": each} for each in tokens]):
        assert [len(set(lines)) for lines in page["slots"].values()] == [1, 2] and "p1" not in page["lines"]


def test_a_reset_deals_visitors_anew(draws):
    halves = record_of(holdout=0.5)
    before, after = (draws(halves | {"salt": salt}, [{}] * 2_000) for salt in (0, 3))
    for key, chance in (("holdout", 1 / 2), ("lines", 1 / 18)):
        same = sum(one[key] == other[key] for one, other in zip(before, after, strict=True))
        assert same / 2_000 == pytest.approx(chance, abs=0.035)


def test_a_preview_shows_the_chosen_lines_and_counts_for_nothing(draw):
    page = draw(FIRST | {"ship": ["h1", "p1", "p2"]}, preview=["h2"])
    assert (page["lines"], page["preview"], page["token"]) == (["h2", "p1", "p2"], True, "")
    assert (page["impression"], page["properties"]) == ({"type": "preview"}, {"preview": True})


@pytest.mark.parametrize(
    ("lines", "cause"),
    [(["h22"], "no line 'h22'; did you mean 'h2'"), (["p4"], "'p4' is retired"), (["h1", "h2"], "'h2'")],
)
def test_a_preview_names_a_line_that_it_cannot_show(in_javascript, lines, cause):
    record = changed(FIRST, p4={"retired": True})
    assert f"'{lines[-1]}'" in in_javascript(record, ["v1"], [{"preview": lines}], None, NOW)[0]["warning"]
    with pytest.raises(InputError, match=cause):
        Sampler(record).draw("v1", preview=lines)


def test_a_control_page_that_the_pool_has_not_seen_yet_is_kept(draw):
    record = record_of(slots={}, control=["a", "b"], holdout=1)
    assert draw(record, keep=draw(record)["token"])["lines"] == ["a", "b"]


def test_a_kept_page_logs_the_propensities_that_it_was_first_drawn_with(draw):
    first = draw(RECORD)
    assert first["propensities"] == pytest.approx([1 / 3, 1 / 2, 1 / 2], abs=1e-4)
    again = draw(TURNED, keep=first["token"])
    assert again["impression"]["propensities"] == again["properties"]["propensities"] == first["propensities"]
    assert draw(changed(TURNED, h2={"pinned": True}), keep=first["token"])["propensities"] == [
        1,
        *first["propensities"][1:],
    ]


def test_the_line_that_replaces_a_kept_one_is_drawn_as_often_as_it_logs(draws):
    first = draws(RECORD, [{}] * 12_000)
    later = changed(RECORD, p1={"retired": True}, p3={"score": 1, "spread": 1}, p4={"score": 0, "spread": 1})
    again = draws(later, [{"keep": page["token"]} for page in first])
    pairs = [(one, other) for one, other in zip(first, again, strict=True) if one["slots"]["proof"] == ["p1", "p2"]]
    assert all(other["propensities"][1] == one["propensities"][2] for one, other in pairs)
    replacements = Counter((other["lines"][2], other["propensities"][2]) for _, other in pairs)
    assert sorted(line for line, _ in replacements) == ["p3", "p4"]
    for (_, propensity), count in replacements.items():
        assert count / len(pairs) == pytest.approx(propensity, abs=0.035)


def test_a_token_of_release_2_keeps_its_page_and_claims_no_propensities(draw):
    page = draw(TURNED, keep=TOKEN_OF_RELEASE_2)
    assert (page["lines"], page["token"], page["propensities"]) == (["h1", "p1", "p2"], TOKEN_OF_RELEASE_2, None)
    assert "propensities" not in page["impression"] | page["properties"]
