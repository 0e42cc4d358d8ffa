import copy
import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from stream_app import Pipeline
from stream_app.client import Sampler
from stream_app.errors import InputError
from tests.model.traffic import DEVICES, conversions, ids, learned, observed, settings, snapshot_of

SLOTS = {"headline": {"lines": ["h1", "h2", "h3"]}, "proof": {"lines": ["p1", "p2", "p3", "p4"], "pick": 2}}
CONTROL = ["p2", "h1", "p1"]
RATES = [0.02, 0.03, 0.04, 0.07]


def fresh(**table):
    return Sampler(snapshot_of(learned(**{"slots": SLOTS} | table)))


def pages(sampler, count=4_000, **options):
    return [sampler.draw(f"v{visitor}", **options) for visitor in range(count)]


def shares(drawn):
    return {line: count / len(drawn) for line, count in Counter(line for page in drawn for line in page.lines).items()}


@pytest.mark.parametrize("model", ["adaptive", "plain"])
def test_before_any_evidence_every_page_is_as_likely(model):
    drawn = pages(fresh(model=model), 9_000)
    assert all([len(lines) for lines in page.slots.values()] == [1, 2] for page in drawn)
    counts = Counter(tuple(page.lines) for page in drawn)
    assert list(counts.values()) == pytest.approx([500] * 18, abs=80)


@pytest.mark.parametrize("table", [{}, {"model": "plain", "bleed": 1}])
def test_the_best_line_gets_most_pages_and_every_line_some(table):
    model = learned(conversions(np.random.default_rng(0), RATES, 100_000), holdout=0, **table)
    found = shares(pages(Sampler(snapshot_of(model)), 10_000))
    assert found["l003"] > 0.98
    assert sorted(found) == ids(4)


def test_a_new_line_gets_tried():
    model = learned(conversions(np.random.default_rng(1), [0.036, 0.04, 0.044, 0.05], 200_000, 30))
    model.configure(settings(lines={line: {} for line in ids(5)}, holdout=0))
    assert shares(pages(Sampler(snapshot_of(model))))["l004"] > 0.05


def test_pinned_lines_are_always_drawn_and_retired_ones_never():
    sampler = fresh(lines={"p3": {"pinned": True}, "h2": {"retired": True}, "old": {"retired": True}}, holdout=0.5)
    expected = {"h1": 1 / 2, "h3": 1 / 2, "p1": 1 / 3, "p2": 1 / 3, "p3": 1, "p4": 1 / 3}
    assert shares(pages(sampler)) == pytest.approx(expected, abs=0.03)


def test_only_eligible_lines_are_drawn_even_if_pinned_or_in_the_control():
    sampler = fresh(lines={"p1": {"pinned": True}}, control=CONTROL, holdout=0.5)
    drawn = pages(sampler, 500, eligible=["h1", "h3", "p2", "p3", "p4", "unknown"])
    assert set(shares(drawn)) == {"h1", "h3", "p2", "p3", "p4"}
    assert all(len(page.lines) == 3 and ({"h1", "p2"} < set(page.lines) or not page.holdout) for page in drawn)
    assert drawn[0].impression()["eligible"] == ["h1", "h3", "p2", "p3", "p4"]
    assert {json.dumps(page.slots) for page in pages(sampler, 50, eligible=["p3"])} == {
        '{"headline": [], "proof": ["p3"]}'
    }


def test_the_holdout_is_a_fixed_share_that_sees_the_control():
    held = {
        share: {
            page.visitor: page.lines for page in pages(fresh(control=CONTROL, holdout=share), 10_000) if page.holdout
        }
        for share in (0, 0.05, 0.2, 1)
    }
    assert [len(each) for each in held.values()] == pytest.approx([0, 500, 2_000, 10_000], rel=0.1)
    assert held[0.05].items() <= held[0.2].items()
    assert {tuple(lines) for lines in held[1].values()} == {("h1", "p1", "p2")}


def test_without_a_control_the_holdout_sees_uniform_pages():
    model = learned(conversions(np.random.default_rng(2), RATES, 100_000), holdout=1)
    assert list(shares(pages(Sampler(snapshot_of(model)))).values()) == pytest.approx([0.25] * 4, abs=0.03)


def test_each_context_gets_its_own_best_line():
    rng = np.random.default_rng(3)
    line, context = rng.integers(3, size=(2, 60_000))
    model = learned(
        observed(line, rng.random(60_000) < 0.1 + 0.05 * (line == context), context=context), context=DEVICES
    )
    sampler = Sampler(snapshot_of(model))
    for device, best in (("mobile", "l000"), ("desktop", "l001"), ("watch", "l002"), (None, "l002"), ([], "l002")):
        assert shares(pages(sampler, 300, context={"device": device}))[best] > 0.9


def test_pages_change_only_as_far_as_the_snapshots_do():
    rng = np.random.default_rng(4)
    model = learned(conversions(rng, [0.04] * 6, 10_000))
    before = pages(Sampler(snapshot_of(model)))
    model.learn(conversions(rng, [0.04] * 6, 300))
    after = pages(Sampler(snapshot_of(model, 2)))
    least = sum(abs(share - shares(before)[line]) for line, share in shares(after).items()) / 2
    assert 0 < np.mean([one.lines != other.lines for one, other in zip(before, after, strict=True)]) < 2 * least


def test_a_line_that_joins_takes_visitors_and_moves_no_others():
    wider = SLOTS | {"headline": {"lines": ["h0", "h3", "h2", "h1"]}}
    for before, after in zip(pages(fresh(), 500), pages(fresh(slots=wider), 500), strict=True):
        assert set(after.lines) - set(before.lines) <= {"h0"}


def test_another_process_draws_the_same_pages_and_loads_little():
    snapshot = snapshot_of(learned(conversions(np.random.default_rng(5), RATES, 500)))
    program = (
        "import json, sys; from stream_app.client import Sampler; sampler = Sampler(json.load(sys.stdin));"
        "print(json.dumps([[sampler.draw(f'v{each}').lines for each in range(300)], list(sys.modules)]))"
    )
    lines, modules = json.loads(
        subprocess.check_output([sys.executable, "-c", program], input=json.dumps(snapshot).encode())
    )
    assert lines == [page.lines for page in pages(Sampler(snapshot), 300)]
    assert not {"faust", "aiokafka", "aiohttp", "scipy", "pyarrow", "stream_app.model"} & set(modules)


def test_a_copy_draws_the_same_pages():
    assert pages(copy.deepcopy(fresh()), 50) == pages(fresh(), 50)


def test_probabilities_are_those_of_the_draws():
    sampler = Sampler(snapshot_of(learned(conversions(np.random.default_rng(6), RATES, 300), holdout=0.3)))
    drawn = [page for page in pages(sampler, 8_000, eligible=ids(3)) if not page.holdout]
    expected = {"l003": 0} | shares(drawn)
    assert sampler.probabilities(eligible=ids(3), holdout=False) == pytest.approx(expected, abs=0.025)


def test_the_impression_is_an_event_that_the_pipeline_learns_from():
    pool = {"slots": SLOTS, "context": DEVICES, "holdout": 1, "control": CONTROL, "lines": {"h1": {"text": "Hello"}}}
    observations = []
    pipeline = Pipeline({"pools": {"landing": pool}}, on_observation=observations.append)
    sampler = Sampler(pipeline.snapshot("landing"))
    page = sampler.draw(42, context={"device": "mobile"})
    draw = {"pool": "landing", "lines": ["h1", "p1", "p2"], "version": sampler.version, "holdout": True}
    draw["propensities"] = [1, 1, 1]
    assert page == sampler.draw("42", context={"device": "mobile"})
    assert (page.text, page.properties) == ({"h1": "Hello", "p1": None, "p2": None}, draw | {"device": "mobile"})
    event = {"type": "impression", "time": "2026-03-04T00:00:00.000Z", "visitor": "42", "context": {"device": "mobile"}}
    assert page.impression(time="2026-03-04") == event | draw
    pipeline.feed([page.impression(time="2026-03-04")])
    pipeline.advance("2026-04-01")
    assert [(each["lines"], each["holdout"], each["context"]) for each in observations] == [
        (page.lines, True, page.context)
    ]


def test_a_pool_with_no_lines_yet_gives_empty_pages():
    assert fresh(slots={}).draw("v1").lines == []


def test_only_a_newer_snapshot_is_taken():
    model = learned(slots=SLOTS)
    sampler = Sampler(snapshot_of(model, 5))
    assert [sampler.update(snapshot_of(model, version)) for version in (4, 5, 6)] == [False, False, True]
    assert sampler.update(snapshot_of(model, 1) | {"time": "2030-01-01T00:00:00.000Z"})
    assert sampler.draw("v1").version == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kind": "agent"}, "weights record"),
        ({"schema": 3}, "upgrade"),
        ({"lines": [{"id": "a"}]}, "damaged"),
        ({"segments": {"variates": [], "lines": [99], "groups": []}}, "damaged"),
        ({"pool": "pricing"}, "not 'pricing'"),
    ],
)
def test_an_unusable_snapshot_is_refused_and_the_last_one_stays(change, cause):
    sampler = fresh()
    with pytest.raises(InputError, match=cause):
        sampler.update(sampler.snapshot | {"version": 9} | change)
    assert sampler.draw("v1").version == 1


@pytest.mark.parametrize("arguments", [(None,), ("",), (1.5,), (True,), ("v1", None, "h1")])
def test_an_unusable_visitor_or_eligible_is_refused(arguments):
    with pytest.raises(InputError):
        fresh().draw(*arguments)
