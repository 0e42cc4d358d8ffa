import re
from pathlib import Path

import pytest

from stream_app.web.metrics import CATALOGUE
from stream_app.web.warnings import WARNINGS
from tests.deploy.files import MONITORING, alerts, grafana, grafana_queries, metric_names, output_of
from tests.deploy.tools import tool
from tests.manual import page_path

METRICS = {metric.name: metric for metric in CATALOGUE}
QUERIES = [*grafana_queries(), *(rule["expr"] for rule in alerts().values())]
UNIT_TESTS = Path(__file__).with_name("alerts.test.yml")


def test_the_alert_rules_pass_their_unit_tests():
    output_of(*tool("promtool"), "check", "rules", MONITORING / "alerts.yml")
    output_of(*tool("promtool"), "test", "rules", UNIT_TESTS)


def test_every_alert_has_a_unit_test_and_a_row_in_the_manual():
    for path in (UNIT_TESTS, page_path("operating.md")):
        assert set(re.findall(r"StreamApp\w+", path.read_text())) == set(alerts())


def test_every_warning_has_an_alert():
    labels = re.findall(r'warning=~?"([\w|]+)"', " ".join(rule["expr"] for rule in alerts().values()))
    alerted = set("|".join(labels).split("|"))
    # StreamAppDown and StreamAppWorkerDown cover readiness.
    assert alerted == set(WARNINGS) - {"not_ready"}


def test_grafana_shows_every_metric_and_the_alerts_use_no_other():
    assert metric_names(" ".join(grafana_queries())) == set(METRICS) >= metric_names(" ".join(QUERIES))


def test_queries_use_only_labels_that_their_metrics_have():
    for query in QUERIES:
        known = {"job", "instance", "le"}.union(*(METRICS[name].labels for name in metric_names(query)))
        used = re.findall(r"(\w+)=", query) + re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        assert set(used) <= known, query


def test_figures_that_every_worker_repeats_are_never_added_up():
    for query in QUERIES:
        for use in re.finditer(r"stream_app_\w+", query):
            if METRICS[metric_names(use[0]).pop()].scope == "service":
                assert re.search(r"(max|avg)( by \([^)]*\) )?\((rate\(|increase\()?$", query[: use.start()]), query


@pytest.mark.parametrize("panel", grafana()["panels"], ids=lambda panel: panel["title"])
def test_a_panel_has_a_place_of_its_own(panel):
    def cells(x, y, w, h):
        return {(column, row) for column in range(x, x + w) for row in range(y, y + h)}

    others = [each for each in grafana()["panels"] if each["id"] != panel["id"]]
    assert len(others) == len(grafana()["panels"]) - 1
    assert all(cells(**panel["gridPos"]).isdisjoint(cells(**each["gridPos"])) for each in others)
