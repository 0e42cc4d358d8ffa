import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml
from confluent_kafka.admin import AdminClient, NewTopic

from stream_app.settings.load import load_settings
from stream_app.simulation.site import POOL, settings
from tests.deploy.containers import PATIENCE_SECONDS, container, process, replaced, until
from tests.deploy.files import alerts, compose, grafana, grafana_queries, output_of
from tests.deploy.tools import missing, tool
from tests.kafka.broker import JAVA, VERSION, NoBroker, _jars, free_ports
from tests.manual import page_text
from tests.web.serving import call

WORKERS = ("worker-1", "worker-2")


@pytest.fixture(scope="module")
def project():
    return compose()


def mounts(service):
    return {each["target"]: Path(each["source"]) for each in service.get("volumes", ()) if each["type"] == "bind"}


def test_ports_are_published_on_loopback_only_and_the_manual_lists_them(project):
    ports = [port for service in project["services"].values() for port in service.get("ports", ())]
    listed = re.findall(r"127\.0\.0\.1:(\d+)", page_text("deploying.md"))
    assert {(port["host_ip"], port["published"]) for port in ports} == {("127.0.0.1", port) for port in listed}


def test_every_mounted_file_exists(project):
    files = [path for service in project["services"].values() for path in mounts(service).values()]
    assert files
    assert [path for path in files if not path.is_file()] == []


def test_the_workers_find_the_broker_and_their_topics(project):
    services = project["services"]
    (path,) = mounts(services["worker-1"]).values()
    trial, script = load_settings(path), services["topics"]["command"][0]
    assert services["kafka"]["image"].endswith(f":{VERSION}")
    assert f"://{trial.kafka.bootstrap}" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert f"--bootstrap-server {trial.kafka.bootstrap} " in script
    assert f"in {' '.join(source.topic for source in trial.rules.sources)};" in script


def test_the_trials_pool_is_the_demos(project):
    (path,) = mounts(project["services"]["worker-1"]).values()
    trial, demo = (load_settings(each).rules.document["pools"][POOL] for each in (path, settings(30_000)))
    assert trial.items() >= demo.items()


def test_grafana_is_given_its_dashboard_and_prometheus(project):
    service = project["services"]["grafana"]
    files = {Path(target).parent.as_posix(): path for target, path in mounts(service).items()}
    (provider,) = yaml.safe_load(files["/etc/grafana/provisioning/dashboards"].read_text())["providers"]
    (source,) = yaml.safe_load(files["/etc/grafana/provisioning/datasources"].read_text())["datasources"]
    assert files[provider["options"]["path"]].name == "grafana.json"
    assert service["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"] in mounts(service)
    assert source["url"] == f"http://prometheus:{project['services']['prometheus']['ports'][0]['target']}"


class Trial:
    """The Compose project as processes. Only addresses, paths and durations differ."""

    def __init__(self, project, folder, stack):
        self.project, self.services, self._folder, self._stack = project, project["services"], folder, stack
        names = (*WORKERS, "prometheus", "9092", "19092", "19093")
        self.addresses = {name: f"127.0.0.1:{port}" for name, port in zip(names, free_ports(len(names)), strict=True)}
        self.read_key = self.services["worker-1"]["environment"]["STREAM_APP_HTTP_READ_KEY"]
        ((target, path),) = mounts(self.services["worker-1"]).items()
        self._changes = {f"{name}:6066": self.addresses[name] for name in WORKERS} | {target: folder / path.name}
        text = re.sub(r'^(window|grace|publish_every) = "\d+s"', r'\1 = "2s"', path.read_text(), flags=re.M)
        self._changes[target].write_text(self._with_our_broker(text.replace('after = "15s"', 'after = "1s"')))

    def start_kafka(self):
        """The image turns each KAFKA_SOME_KEY into the setting some.key."""
        variables = self.services["kafka"]["environment"] | {"KAFKA_LOG_DIRS": self._folder / "kafka"}
        lines = (f"{name[len('KAFKA_') :].lower().replace('_', '.')}={value}\n" for name, value in variables.items())
        properties = self._folder / "kafka.properties"
        properties.write_text(self._with_our_broker("".join(lines)))
        try:
            java = [*JAVA, "-Xmx512m", "-cp", f"{_jars()}/*"]
        except NoBroker:
            missing("Java with Maven")
        output_of(*java, "kafka.tools.StorageTool", "format", "-t", "c3RyZWFtLWFwcC10cmlhbA", "-c", properties)
        self._stack.enter_context(process([*java, "kafka.Kafka", properties], self._folder / "kafka.log"))
        options = {"bootstrap.servers": self.addresses["9092"], "log_level": 0, "reconnect.backoff.max.ms": 200}
        admin, script = AdminClient(options), self.services["topics"]["command"][0]
        topics = [NewTopic(name, 2) for name in re.search(r" in (.*);", script)[1].split()]
        for created in admin.create_topics(topics, request_timeout=PATIENCE_SECONDS).values():
            created.result()

    def _with_our_broker(self, text):
        return re.sub(r"(?:kafka|127\.0\.0\.1|(?<=//)):(\d+)", lambda address: self.addresses[address[1]], text)

    def start(self, name):
        service = self.services[name]
        changes = self._changes | {"0.0.0.0:6066": self.addresses.get(name, "127.0.0.1:0")}
        log = self._folder / f"{name}.log"
        return self._stack.enter_context(container(service["command"], service["environment"], changes, log))

    def is_healthy(self, name):
        kind, program, *arguments = self.services[name]["healthcheck"]["test"]
        assert (kind, program) == ("CMD", "python")
        arguments = [replaced(each, {"127.0.0.1:6066": self.addresses[name]}) for each in arguments]
        return subprocess.run([sys.executable, *arguments], capture_output=True, env={}).returncode == 0

    def start_prometheus(self):
        service, quicker = self.services["prometheus"], {"_interval: 5s": "_interval: 1s"}
        for target, path in mounts(service).items():
            (self._folder / Path(target).name).write_text(replaced(path.read_text(), self._changes | quicker))
        for config in service["configs"]:
            (self._folder / Path(config["target"]).name).write_text(
                self.project["configs"][config["source"]]["content"]
            )
        main = self._folder / "prometheus.yml"
        jobs = yaml.safe_load(main.read_text())["scrape_configs"]
        assert [job["static_configs"] for job in jobs] == [[{"targets": [self.addresses[name] for name in WORKERS]}]]
        output_of(*tool("promtool"), "check", "config", main)
        command = [*tool("prometheus"), f"--config.file={main}", f"--storage.tsdb.path={self._folder}/data"]
        command += [f"--web.listen-address={self.addresses['prometheus']}"]
        self._stack.enter_context(process(command, self._folder / "prometheus.log"))

    def prometheus(self, path, **parameters):
        answer = call(f"http://{self.addresses['prometheus']}/api/v1/{path}?{urlencode(parameters)}")
        assert answer.status in (200, 503), answer.body
        return answer.json["data"] if answer.status == 200 else {"result": []}

    def values(self, query):
        query = replaced(query, {"$job": "stream-app", "$__rate_interval": "20s"})
        values = (float(each["value"][1]) for each in self.prometheus("query", query=query)["result"])
        return [value for value in values if value == value]

    def get(self, name, path):
        return call(f"http://{self.addresses[name]}{path}", key=self.read_key)


@pytest.mark.timeout(900)
def test_the_trial_learns_and_every_grafana_query_has_data(project, tmp_path):
    with ExitStack() as stack:
        trial = Trial(project, tmp_path, stack)
        trial.start_kafka()
        assert not trial.is_healthy("worker-1")
        workers = [trial.start(name) for name in WORKERS]
        trial.start_prometheus()
        until(lambda: all(map(trial.is_healthy, WORKERS)), "healthy workers")
        traffic = trial.start("traffic")

        key = trial.services["traffic"]["environment"]["STREAM_APP_HTTP_WRITE_KEY"]
        bad = call(f"http://{trial.addresses['worker-2']}/events", {"type": "impression"}, key=key)
        assert bad.json["rejected"] == 1
        for query in grafana_queries():
            until(lambda query=query: trial.values(query), query)
        until(lambda: trial.values("min(stream_app_pool_observations_total)") > [0], "both workers to show results")
        until(lambda: trial.values("sum(stream_app_ready)") == [2], "both workers to be ready")
        assert trial.values("max(stream_app_warning)") == [0]
        assert trial.values('ALERTS{alertstate="firing"}') == []
        rules = [rule for group in trial.prometheus("rules")["groups"] for rule in group["rules"]]
        assert {rule["name"] for rule in rules if rule["health"] != "err"} == set(alerts())
        (metric, label), *_ = re.findall(r"label_values\((\w+), (\w+)\)", str(grafana()["templating"]))
        assert trial.prometheus(f"label/{label}/values", **{"match[]": metric}) == ["stream-app"]
        for name in WORKERS:
            assert b"Chance best" in trial.get(name, "/").body

        assert traffic.poll() is None
        for running in (traffic, *workers):
            running.terminate()
        assert [running.wait(60) for running in (traffic, *workers)] == [0, 0, 0]
