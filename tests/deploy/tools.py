"""The programs that check a deployment. Without one, its tests are skipped, except in CI."""

import os
import shutil
import subprocess

import pytest


def tool(name):
    """The command that runs it."""
    if shutil.which(name):
        return [name]
    has_docker = name == "docker-compose" and shutil.which("docker")
    if has_docker and subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0:
        return ["docker", "compose"]
    return missing(name)


def missing(name):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed; .ci/run shows how")
