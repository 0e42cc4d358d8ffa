import re
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from stream_app.web.board import Board
from stream_app.web.metrics import CATALOGUE, LABELLED_POOLS, exposition
from tests.deploy.tools import tool
from tests.manual import page_text
from tests.web.scenes import Scene, impressions
from tests.web.serving import KEYS, READ_KEY, call, serving


def samples_of(scene):
    families = text_string_to_metric_families(exposition(scene.overview).decode())
    return {
        (sample.name.removeprefix("stream_app_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


@pytest.fixture(scope="module")
def scene():
    scene = Scene().days(13, visitors=100).feed(impressions(3, lines=[]))
    scene.trouble = {"clock": scene.now - 1_500, "lag": {("outcomes", 3): 12}, "backlog": {"join": 2}}
    scene.trouble |= {"shards": {"join": 4}}
    return scene


def test_the_figures_are_those_of_the_account_the_surveys_and_the_snapshots(scene):
    samples, account = samples_of(scene), scene.board.account()
    assert samples["records_read_total",] == account["read"]
    assert samples["events_accepted_total", "impression"] == 1_300
    assert (
        samples["records_settled_total", "used", "impression"] == samples["pool_observations_total", "landing"] == 300
    )
    assert samples["open_windows",] == 1_000
    assert samples["rejections_total", "no lines"] == 3
    assert samples["clock_lag_seconds",] == 1.5
    assert samples["source_lag_records", "3", "outcomes"] == 12
    settled = sum(value for (name, *_), value in samples.items() if name == "records_settled_total")
    assert settled + samples["pending_records",] == account["read"]


def test_delays_are_a_cumulative_histogram_in_seconds(scene):
    samples = samples_of(scene)
    used = samples["records_settled_total", "used", "outcome"]
    buckets = [samples["outcome_delay_seconds_bucket", bound] for bound in ("600.0", "3600.0", "+Inf")]
    assert buckets == [0, used, used]
    assert samples["outcome_delay_seconds_sum",] == used * 1_800 > 0


def test_a_warning_of_the_health_panel_is_a_one():
    warnings = {
        key[1] for key, value in samples_of(Scene().days(1, holdout=0)).items() if key[0] == "warning" and value
    }
    assert warnings == {"holdout_share"}


def test_no_event_and_no_number_of_pools_adds_series_without_bound():
    scene = Scene({"defaults": {"window": "1s", "grace": "0s"}, "pools": {f"pool {at}": {} for at in range(60)}})
    before = samples_of(scene)
    scene.feed((impressions(1, pool=f"junk {at}", lines=[f"line {at}"])[0] for at in range(20)), then_wait=5_000)
    after = samples_of(scene)
    assert after["pools",] == 80
    assert after.keys() == before.keys()
    assert sum(key[0] == "pool_observations_total" for key in after) == LABELLED_POOLS


def test_a_worker_that_has_not_read_the_account_reports_no_counter():
    scene = Scene()
    scene.board = Board()
    assert [name for name, *_ in samples_of(scene) if name.endswith("_total")] == ["process_cpu_seconds_total"]


def test_promtool_finds_no_fault_in_what_is_served(scene):
    with serving(scene, **KEYS) as url:
        assert call(f"{url}/metrics").status == 401
        answer = call(f"{url}/metrics", key=READ_KEY)
    assert answer.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert set(re.findall(r"^(stream_app_\w+?)(?:_bucket|_count|_sum)?[ {]", answer.body.decode(), re.M)) == {
        metric.name for metric in CATALOGUE
    }
    done = subprocess.run([*tool("promtool"), "check", "metrics"], input=answer.body, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_pools_name_stays_one_label():
    name = 'a "b" \\ {c} é'
    assert samples_of(Scene({"pools": {name: {}}}))["pool_observations_total", name] == 0


def test_the_manual_lists_the_catalogue():
    rows = re.findall(r"^\| (service|process) \|.*\| (.*) \|$", page_text("operating.md"), re.M)
    listed = {f"stream_app_{name}": scope for scope, names in rows for name in re.findall(r"`(\w+)`", names)}
    assert listed == {each.name: each.scope for each in CATALOGUE}
