"""The shares that a snapshot gives, and that pages are drawn with."""

import json
from collections import Counter, defaultdict

import numpy as np
import pytest
from scipy.stats import binom, chi2_contingency

from stream_app.client import Sampler
from stream_app.errors import InputError
from stream_app.policy.hashing import in_overall_holdout
from tests.client.records import changed, favouring, record_of
from tests.client.vectors import any_question, any_record
from tests.model.traffic import DEVICES, ids
from tests.web.serving import KEYS, WRITE_KEY, call, serving_folder


def believing(score, spread, pick=1, **table):
    lines = ids(len(score))
    record = record_of(slots={"all": {"lines": lines, "pick": pick}}, holdout=0, **table)
    beliefs = zip(lines, np.array(score, float).tolist(), np.broadcast_to(spread, len(score)).tolist(), strict=True)
    return changed(record, **{line: {"score": one, "spread": other} for line, one, other in beliefs})


def shares(record, **question):
    return np.array(list(Sampler(record).probabilities(**question).values()))


def thompson(rng, score, spread, pick=1):
    values = rng.normal(score, spread, (40_000, len(score)))
    return (values >= np.sort(values)[:, [-pick]]).mean(axis=0)


@pytest.mark.parametrize("seed", [*range(24), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(24, 400))])
def test_logged_propensities_are_the_true_frequencies(seed):
    rng = np.random.default_rng(seed)
    sampler, question = Sampler(record := any_record(rng, 9 if seed % 3 else 30)), any_question(rng, record)
    groups = defaultdict(list)
    for visitor in range(12_000):
        page = sampler.draw(visitor, *question)
        groups[page.holdout, page.overall].append(page)
    for pages in groups.values():
        counts = Counter(each for page in pages for each in zip(page.lines, page.propensities or (), strict=True))
        assert len(dict(counts.keys())) == len(counts), "a line has two propensities"
        for (line, propensity), count in counts.items():
            assert min(binom.cdf(count, len(pages), propensity), binom.sf(count - 1, len(pages), propensity)) > 1e-7, (
                line
            )
    shown = Counter(line for pages in groups.values() for page in pages for line in page.lines)
    chances = sampler.probabilities(*question)
    assert {line: shown[line] / 12_000 for line in chances} == pytest.approx(chances, abs=0.022)


@pytest.mark.parametrize("seed", range(60))
def test_every_place_is_filled_and_every_rival_has_a_chance(seed):
    rng = np.random.default_rng(seed)
    record = any_record(rng) | {"ship": None, "overall": None, "uniform_share": 0}
    context, eligible = any_question(rng, record)
    chances = Sampler(record).probabilities(context, eligible, holdout=False)
    for slot in record["slots"]:
        own = [line for line in record["lines"] if line["slot"] == slot["name"] and not line["retired"]]
        own = [line for line in own if eligible is None or line["id"] in eligible]
        assert sum(chances[line["id"]] for line in own) == pytest.approx(min(slot["pick"], len(own)), abs=1e-9)
        if (places := slot["pick"] - sum(line["pinned"] for line in own)) > 0:
            assert all(chances[line["id"]] == 1 if line["pinned"] else chances[line["id"]] > 0 for line in own)
            if sum(line["least_share"] + 1e-6 for line in own) < places:
                assert all(chances[line["id"]] >= line["least_share"] for line in own)


@pytest.mark.parametrize(
    ("count", "pick", "within"), [(2, 1, 0.015), (5, 1, 0.015), (60, 1, 0.02), (3, 2, 0.04), (30, 4, 0.04)]
)
def test_shares_follow_the_chance_of_being_among_the_best(count, pick, within):
    for rng in map(np.random.default_rng, range(10)):
        score, spread = rng.normal(size=count), np.exp(rng.normal(0, 0.5, count))
        assert shares(believing(score, spread, pick)) == pytest.approx(thompson(rng, score, spread, pick), abs=within)


@pytest.mark.parametrize("lead", [8, 100, 1e6])
def test_without_the_leader_the_others_have_the_shares_of_a_contest_among_themselves(lead):
    # The third is the likeliest to beat a far leader, and the least likely to be the best of the rest.
    score, spread = [1, 0.5, -2], [0.5, 0.5, 1.2]
    found = shares(believing([lead, *score], [0.1, *spread]), eligible=ids(4)[1:])
    assert found[1:] == pytest.approx(thompson(np.random.default_rng(0), score, spread), abs=0.015)


def test_any_two_of_many_lines_far_apart_keep_their_order():
    sampler = Sampler(believing(np.arange(300), 0.01))
    for worse, better in ((0, 1), (0, 299), (150, 151)):
        assert sampler.probabilities(eligible=[ids(300)[worse], ids(300)[better]])[ids(300)[better]] > 0.99


def test_floors_hold_in_every_context_and_in_each_set_of_rivals():
    groups = [{"values": ["mobile"], "score": [0, 9], "spread": [0.1, 0.1]}]
    segments = {"chance": 1, "variates": ["device"], "lines": [0, 1], "groups": groups}
    even = changed(believing([9, 0], 0.1, context=DEVICES), **{line: {"least_share": 0.5} for line in ids(2)})
    for device in ("mobile", "desktop"):
        assert shares(even | {"segments": segments}, context={"device": device}).tolist() == [0.5, 0.5]
    languages = changed(believing([9, 0, 7, 2, 5, 4], 0.1), **{line: {"least_share": 0.3} for line in ids(6)})
    for at in (0, 2, 4):
        assert shares(languages, eligible=ids(6)[at : at + 2])[at : at + 2] == pytest.approx([0.7, 0.3], abs=2e-4)


def test_pools_slots_and_the_holdout_are_independent_even_for_ids_that_count_up():
    samplers = [Sampler(record_of(holdout=0.3) | {"pool": pool}) for pool in ("landing", "pricing")]
    pages = [[(page.holdout, *page.lines) for page in map(each.draw, range(30_000))] for each in samplers]
    pairs = [zip(*pages, strict=True), zip(pages[0], pages[0][1:], strict=False)]
    for each in (*pairs, ((page[:2], page[2:]) for page in pages[0]), ((page[0], page[1:]) for page in pages[0])):
        counts = Counter(each)
        table = [[counts[one, other] for other in {key[1] for key in counts}] for one in {key[0] for key in counts}]
        assert chi2_contingency(table).pvalue > 1e-4


def test_the_overall_holdout_is_the_same_in_every_pool_and_sees_the_first_page_whatever_came_since():
    first = [
        {"id": "h0", "slot": "headline", "text": "Gone"},
        *({"id": each, "slot": "proof", "text": None} for each in ("p1", "p2")),
    ]
    record = changed(record_of(holdout=0.2), p1={"retired": True}, h2={"pinned": True})
    token, record = Sampler(record).draw("v1").token, record | {"overall": {"share": 0.1, "page": first}}
    held = [visitor for visitor in range(3_000) if in_overall_holdout(str(visitor), 0.1)]
    assert len(held) == pytest.approx(300, abs=50)
    for change in ({}, {"pool": "pricing"}, {"salt": 4}, {"ship": ["h3", "p3", "p4"]}):
        sampler = Sampler(record | change)
        pages = [sampler.draw(visitor, keep=token if visitor % 2 else None) for visitor in range(3_000)]
        assert [at for at, page in enumerate(pages) if page.properties.get("overall")] == held
        assert all(("overall" in page.impression()) == page.holdout for page in pages)
        for page in (pages[at] for at in held):
            assert (page.text, page.propensities) == ({"h0": "Gone", "p1": None, "p2": None}, [1, 1, 1])


def test_a_policy_tells_no_weight():
    rng = np.random.default_rng(3)
    score, spread = rng.normal(size=5), rng.random(5) + 0.2
    rescaled = believing(4 * score + 1, 4 * spread) | {"mean_reward": 5}
    assert Sampler(believing(score, spread)).policy == Sampler(changed(rescaled, l000={"weight": 9})).policy


def test_a_wide_pools_policy_is_small_and_reaches_every_line():
    policy = Sampler(
        favouring(record_of(slots={"all": {"lines": ids(1_000)}}), "l000") | {"uniform_share": 0.005}
    ).policy
    assert min(policy["shares"]) == 0.005 / 1_000 and len(json.dumps(policy)) < 120_000


def test_the_write_key_gets_the_policy_and_a_sampler_draws_from_it(tmp_path):
    with serving_folder(tmp_path, {"pools": {"landing": {"lines": {"a": {}, "b": {}}}}}, **KEYS) as (url, _):
        assert call(f"{url}/pools/landing/policy").status == 401
        answer = call(address := f"{url}/pools/landing/policy?key={WRITE_KEY}")
        assert call(address, headers={"If-None-Match": answer.headers["ETag"]}).status == 304
        served = json.loads(call(f"{url}/pools/landing/draw?visitor=v1&key={WRITE_KEY}").body)
    page = Sampler(policy := json.loads(answer.body)).draw("v1")
    assert (page.properties, page.propensities) == (served["properties"], served["propensities"])
    for damage in ({"shares": [1]}, {"shares": [0.5, 0.4]}):
        with pytest.raises(InputError, match="damaged"):
            Sampler(policy | damage)
