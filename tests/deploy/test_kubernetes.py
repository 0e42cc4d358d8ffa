import json
import re
import shutil
import tomllib
from secrets import token_hex

import kubernetes_validate
import pytest
import yaml

from stream_app.settings.load import load_settings
from tests.deploy.containers import container, until
from tests.deploy.files import MONITORING, ROOT, alerts, image_stages, manifests, output_of, variables_of
from tests.kafka.broker import free_ports, unique
from tests.manual import page_text
from tests.web.serving import call

MANUAL = page_text("deploying.md")


@pytest.fixture(scope="module")
def built():
    return manifests()


@pytest.fixture(scope="module")
def pod(built):
    return built["Deployment"]["spec"]["template"]


def test_every_manifest_fits_the_schema_of_kubernetes(built):
    assert set(built) == {"ConfigMap", "Deployment", "PodDisruptionBudget", "Service"}
    for manifest in built.values():
        kubernetes_validate.validate(manifest, kubernetes_validate.utils.latest_version(), strict=True)


def test_the_service_and_the_budget_select_the_pods(built, pod):
    labels = pod["metadata"]["labels"]
    assert built["Service"]["spec"]["selector"] == labels
    assert built["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels


def test_the_pod_listens_where_the_image_does_and_runs_the_projects_version(pod):
    (worker,) = pod["spec"]["containers"]
    assert variables_of(image_stages()[-1])["STREAM_APP_HTTP_BIND"] == f"0.0.0.0:{worker['ports'][0]['containerPort']}"
    assert worker["image"].endswith(":" + tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"])


def test_the_pod_meets_the_restricted_standard(pod):
    (worker,) = pod["spec"]["containers"]
    assert pod["spec"]["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    assert worker["securityContext"]["allowPrivilegeEscalation"] is False
    assert worker["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert int(dict(image_stages()[-1])["USER"].split(":")[0]) > 0


def test_the_settings_load_and_hold_no_secret(built):
    settings = load_settings(tomllib.loads(built["ConfigMap"]["data"]["stream-app.toml"]))
    assert not any([settings.http.read_key, settings.http.write_key, settings.kafka.password])


def test_the_operators_monitor_scrapes_the_pods_with_the_key_of_the_manual(pod, tmp_path):
    folder = shutil.copytree(ROOT / "deploy" / "kubernetes", tmp_path / "kubernetes")
    kustomization = folder / "kustomization.yaml"
    kustomization.write_text(kustomization.read_text().replace("# components:", "components:"))
    monitor = manifests(folder)["PodMonitor"]["spec"]
    (worker,), (endpoint,) = pod["spec"]["containers"], monitor["podMetricsEndpoints"]
    assert monitor["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert endpoint["port"] == worker["ports"][0]["name"]
    secret = endpoint["authorization"]["credentials"]
    assert worker["envFrom"] == [{"secretRef": {"name": secret["name"]}}]
    assert f"create secret generic {secret['name']}" in MANUAL
    assert f"--from-literal={secret['key']}=" in MANUAL


def test_the_manual_wraps_the_alerts_as_a_prometheus_rule():
    script = re.search(r"^(\{\n.*?^\}) \| kubectl apply", MANUAL, re.M | re.S)[1]
    rule = yaml.safe_load(output_of("sh", "-ec", script))
    assert rule["kind"] == "PrometheusRule"
    assert rule["spec"] == yaml.safe_load((MONITORING / "alerts.yml").read_text())
    assert len(alerts()) == sum(len(group["rules"]) for group in rule["spec"]["groups"])


def test_the_pods_own_arguments_start_a_worker_that_passes_its_probes(built, pod, broker, tmp_path):
    (worker,), (port,) = pod["spec"]["containers"], free_ports(1)
    (mount,) = (each["mountPath"] for each in worker["volumeMounts"] if each["name"] == "settings")
    for name, text in built["ConfigMap"]["data"].items():
        (tmp_path / name).write_text(text)
    secret = {name: token_hex(16) for name in re.findall(r"--from-literal=(\w+)=", MANUAL)}
    secret |= {"STREAM_APP_KAFKA_BOOTSTRAP": broker.bootstrap, "STREAM_APP_KAFKA_PREFIX": unique("pod")}
    log, changes = tmp_path / "pod.log", {mount: tmp_path, "0.0.0.0:6066": f"127.0.0.1:{port}"}
    with container(worker["args"], secret, changes, log) as running:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            url = f"http://127.0.0.1:{port}{worker[probe]['httpGet']['path']}"
            until(lambda url=url: call(url).status == 200, probe)
        assert call(f"http://127.0.0.1:{port}/").status == 401
        running.terminate()
        assert running.wait(pod["spec"]["terminationGracePeriodSeconds"]) == 0
    assert {json.loads(line)["level"] for line in log.read_text().splitlines()} <= {"info", "warning"}
    # The pod's files are read-only.
    assert {path.name for path in tmp_path.iterdir()} == {log.name, *built["ConfigMap"]["data"]}
