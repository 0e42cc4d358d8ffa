import compileall
import os
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

import stream_app

# As the commands do. This must precede the import of numpy, whose spare threads would spin on the others' cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

pytest_plugins = ["tests.side_by_side"] if find_spec("xdist") else []
pytest.register_assert_rewrite("tests.kafka.judge", "tests.kafka.rig")


def pytest_sessionstart():
    # As an install does. Where Python writes no bytecode, each of hundreds of commands would compile the source anew.
    compileall.compile_dir(Path(stream_app.__file__).parent, quiet=2)


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """The tree of release 0.1.0, which wrote format 1."""
    return _released(tmp_path_factory.mktemp("release"), "e2851b2")


@pytest.fixture(scope="session")
def second_release(tmp_path_factory):
    """The tree of release 0.2.0, which wrote format 2."""
    return _released(tmp_path_factory.mktemp("release"), "012e37d")


def _released(tree, commit):
    try:
        command = ["git", "archive", "--output", tree / "tree.tar", commit, "stream_app", "tests"]
        subprocess.run(command, cwd=Path(__file__).parents[1], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("it needs git, and a clone with its history")
    shutil.unpack_archive(tree / "tree.tar", tree, "tar")
    compileall.compile_dir(tree / "stream_app", quiet=2)
    return tree


@pytest.fixture(scope="session")
def broker(request):
    """A real Kafka, shared by all tests: give each its own names with `tests.kafka.broker.unique`."""
    from tests.kafka.broker import Broker, NoBroker, SharedBroker

    shared = getattr(request.config, "workerinput", {}).get("broker")
    try:
        with SharedBroker(**shared) if shared else Broker() as running:
            yield running
    except NoBroker as reason:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(reason))
