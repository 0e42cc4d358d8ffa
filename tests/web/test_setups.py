"""Each pool's trouble is named, whatever the other pools do. The benchmark `diagnoses` runs more of these."""

import re

import pytest

from stream_app.web.dashboard import Addresses, Query
from stream_app.web.dashboard.page import live_page
from stream_app.web.warnings import warnings_of
from tests.web.scenes import Scene
from tests.web.setups import FAULTS, Fault, broken, healthy_quarter


@pytest.mark.parametrize("beside_healthy", [True, pytest.param(False, marks=pytest.mark.soak)])
@pytest.mark.parametrize("name", FAULTS)
def test_the_true_cause_is_named_and_no_other_pool_is_blamed(name, beside_healthy):
    fault = FAULTS[name]
    found = broken(fault, beside_healthy)
    assert re.search(fault.cause, str(found[0]))
    assert not [each for each in found[1:] if each.level == "warning"]
    assert not {each.pool for each in found} & {"pricing", "docs"}


def test_without_a_fault_nothing_is_said():
    assert broken(Fault(""), beside_healthy=True) == []


@pytest.mark.parametrize(("seed", "visitors"), [(1, 20), (2, 200)])
def test_a_pool_that_seldom_converts_raises_no_warning(seed, visitors):
    assert healthy_quarter(seed, visitors, 0.003, days=50) == {}


def test_the_page_marks_the_pool_itself_and_is_not_flooded_by_many():
    pools = {f"p{at:02}": {"outcomes": ["report_savd"], "holdout": 0} for at in range(30)}
    scene = Scene({"pools": pools}, shards=1).feed([{"type": "outcome", "visitor": "v", "name": "report_saved"}])
    page = live_page(scene.overview, Query(pool="p20"), Addresses())[1].decode()
    assert re.findall(r"<strong><bdi>(\w+)</bdi>: An outcome", page) == ["p20", "p00", "p01", "p02", "p03", "p04"]
    assert "30 warnings" in page and page.count('<p class="bait"><a href="#warnings">') == 1


@pytest.mark.parametrize(("propensity", "cause"), [(0.5, "cached page"), (50, "impossible odds")])
def test_a_fault_that_stops_a_verdict_is_a_warning_on_that_pool_alone(propensity, cause):
    scene = Scene({"pools": {"landing": {"holdout": 0, "slots": {"headline": {"lines": ["a", "b"]}}}}}, shards=1)
    page = {"type": "impression", "pool": "landing", "lines": ["a"], "propensities": [propensity]}
    scene.feed([page | {"visitor": f"v{at}"} for at in range(1_000)])
    (warning,) = warnings_of(scene.overview)
    assert (warning.name, warning.pool) == ("bad_draws", "landing") and cause in warning.detail
