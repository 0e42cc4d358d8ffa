"""The deployment's files, read as their own tools read them."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import yaml

from tests.deploy.tools import tool

ROOT = Path(__file__).parents[2]
MONITORING = ROOT / "deploy" / "monitoring"


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **{"cwd": ROOT, **options})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def without_settings():
    """The environment, less whatever would change the settings."""
    return {name: value for name, value in os.environ.items() if not name.startswith("STREAM_APP_")}


def compose():
    command = [*tool("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    return json.loads(output_of(*command, env=without_settings()))


def manifests(folder=ROOT / "deploy" / "kubernetes"):
    return {each["kind"]: each for each in yaml.safe_load_all(output_of(*tool("kustomize"), "build", folder))}


def image_stages():
    """Each stage of the Dockerfile, as pairs of an instruction and its argument."""
    stages = []
    for line in (ROOT / "deploy" / "Dockerfile").read_text().splitlines():
        if line and not line.startswith("#"):
            instruction, argument = line.split(" ", 1)
            if instruction == "FROM":
                stages.append([])
            stages[-1].append((instruction, argument))
    return stages


def variables_of(stage):
    return dict(pair.split("=", 1) for kind, pairs in stage if kind == "ENV" for pair in shlex.split(pairs))


def alerts():
    groups = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"]}


def grafana():
    return json.loads((MONITORING / "grafana.json").read_text())


def grafana_queries():
    return [target["expr"] for panel in grafana()["panels"] for target in panel.get("targets", ())]


def metric_names(text):
    return {re.sub(r"_(bucket|sum|count)$", "", name) for name in re.findall(r"\bstream_app_\w+", text)}
