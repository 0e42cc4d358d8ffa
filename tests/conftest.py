import os

import pytest

pytest.register_assert_rewrite("tests.kafka.judge", "tests.kafka.rig")


@pytest.fixture(scope="session")
def broker():
    """A real Kafka, shared by all tests: give each its own names with `tests.kafka.broker.unique`."""
    from tests.kafka.broker import Broker, NoBroker

    try:
        with Broker() as running:
            yield running
    except NoBroker as reason:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(reason))
