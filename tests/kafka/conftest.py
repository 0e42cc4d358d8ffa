"""A scenario is a test that takes `rig`. They mostly wait for timeouts, so a few run at once, ahead of their turn."""

from concurrent.futures import ThreadPoolExecutor

import pytest

_AT_ONCE = 8
_RELEASES = {"first_release", "second_release"}


def _is_scenario(item):
    return "rig" in getattr(item, "fixturenames", ())


def pytest_collection_modifyitems(items):
    """A variable or a folder that a test sets would reach the scenarios that run meanwhile, so it goes before them."""
    if places := [at for at, item in enumerate(items) if _is_scenario(item)]:
        for at in places:
            # Its time includes its wait for a turn. Each wait within it has a limit of its own.
            items[at].add_marker(pytest.mark.timeout(900))
        meanwhile = slice(places[0], places[-1])
        items[meanwhile] = sorted(
            items[meanwhile], key=lambda item: "monkeypatch" not in getattr(item, "fixturenames", ())
        )


def _play(item, broker, fixtures):
    from tests.kafka.rig import Rig

    with Rig(broker, seed=item.name) as rig:
        item.function(rig=rig, **fixtures, **(item.callspec.params if hasattr(item, "callspec") else {}))


@pytest.fixture(scope="session")
def scenarios(request, broker):
    players = ThreadPoolExecutor(_AT_ONCE)

    def play(item):
        fixtures = {name: request.getfixturevalue(name) for name in _RELEASES & set(item.fixturenames)}
        return players.submit(_play, item, broker, fixtures)

    yield {item: play(item) for item in request.session.items if _is_scenario(item)}
    players.shutdown(cancel_futures=True)


@pytest.fixture
def rig(request, scenarios):
    return scenarios[request.node]


def pytest_pyfunc_call(pyfuncitem):
    if not _is_scenario(pyfuncitem):
        return None
    pyfuncitem.funcargs["rig"].result()
    return True
