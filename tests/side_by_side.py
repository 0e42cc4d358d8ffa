"""A run of the whole suite is spread over several processes, which share one broker. `-n 0` keeps it in one."""

import os
from contextlib import ExitStack, suppress

import pytest
from xdist.scheduler import LoadFileScheduling

_SCENARIOS = "tests/kafka/"
_BROKER = pytest.StashKey()


def _is_whole(config):
    return config.args_source == pytest.Config.ArgsSource.TESTPATHS and not (
        config.option.keyword or config.option.usepdb
    )


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config):
    option = config.option
    if _is_whole(config) and option.numprocesses is None and not hasattr(config, "workerinput"):
        # More than there are cores, since many tests wait on other processes.
        option.numprocesses = min(os.cpu_count() + 2, 8)
    option.loadscopereorder = False
    return (yield)


class _ByFile(LoadFileScheduling):
    """The scenarios on Kafka stay together, since they already run side by side in threads."""

    def _split_scope(self, nodeid):
        return _SCENARIOS if nodeid.startswith(_SCENARIOS) else super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return _ByFile(config, log)


def pytest_collection_modifyitems(items):
    """The longest share starts first."""
    items.sort(key=lambda item: not item.nodeid.startswith(_SCENARIOS))


def pytest_xdist_setupnodes(config):
    from tests.kafka.broker import Broker, NoBroker

    config.add_cleanup((stack := ExitStack()).close)
    # Without one, each test that needs it says why.
    with suppress(NoBroker):
        if _is_whole(config):
            config.stash[_BROKER] = stack.enter_context(Broker()).description()


def pytest_configure_node(node):
    node.workerinput["broker"] = node.config.stash.get(_BROKER, None)
