"""There may be no Docker engine, so the Dockerfile's own steps are run in a temporary folder."""

import json
import os
import re
import shutil
import sys
import tomllib
from pathlib import Path

from tests.deploy.files import ROOT, image_stages, output_of, variables_of, without_settings
from tests.deploy.tools import tool


def copy_context(sources, target):
    kept = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    for name in kept if sources == ["."] else sources:
        assert name in kept
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, target / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, target)


def test_the_images_steps_install_a_working_command_and_no_tool_of_the_tests(tmp_path):
    tool("uv")
    build, final = image_stages()
    venv, folder = tmp_path / "venv", tmp_path / "build"
    folder.mkdir()
    assert dict(final)["COPY"].split()[1:] == [variables_of(build)["VIRTUAL_ENV"]] * 2
    # Either of these would make uv install into the developer's own interpreter.
    variables = {
        name: value for name, value in without_settings().items() if name not in ("UV_PYTHON", "UV_SYSTEM_PYTHON")
    }
    variables["VIRTUAL_ENV"] = str(venv)
    variables["PATH"] = os.pathsep.join([str(Path(sys.executable).resolve().parent), variables["PATH"]])
    for instruction, argument in build:
        if instruction == "COPY":
            copy_context(argument.split()[:-1], folder)
        elif instruction == "RUN" and not argument.startswith("pip "):
            # Compiling every library would take most of the time, and Python compiles what it imports.
            script = argument.replace("uv pip install", "uv pip install --no-compile-bytecode")
            output_of("sh", "-ec", script, cwd=folder, env=variables)
    shutil.rmtree(folder)

    installed = output_of("uv", "pip", "freeze", env=variables).splitlines()
    locked = re.findall(r"^\S+==\S+", (ROOT / "requirements.lock").read_text(), re.M)
    assert [each.split()[0] for each in installed if each not in locked] == ["stream-app"]
    assert not {"pytest", "mypy", "playwright"} & {each.partition("==")[0] for each in installed}

    output_of(venv / "bin" / "python", "-c", "import faust, pyarrow.csv, pyarrow.parquet, scipy.special, scipy.linalg")
    (client,) = venv.glob("lib/*/site-packages/stream_app/client/client.js")
    assert client.read_bytes() == (ROOT / "stream_app" / "client" / "client.js").read_bytes()
    (command,) = json.loads(dict(final)["ENTRYPOINT"])
    (tmp_path / "events.jsonl").write_text('{"type":"impression","time":1e9,"pool":"p","visitor":"v","lines":["a"]}')
    output_of(venv / "bin" / command, "replay", "events.jsonl", "--report", "report.html", cwd=tmp_path)
    assert "Too early" in (tmp_path / "report.html").read_text()


def test_the_lock_has_every_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    declared = [*project["project"]["dependencies"], *project["dependency-groups"]["dev"]]
    locked = set(re.findall(r"^(\S+)==", (ROOT / "requirements.lock").read_text(), re.M))
    missing = {re.match(r"[\w.-]+", each)[0].lower() for each in declared} - locked
    assert not missing, "run `uv export --no-emit-project -o requirements.lock`"
