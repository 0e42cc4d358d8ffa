import pytest

from tests.browsers import chromium


@pytest.fixture(scope="module")
def browser():
    """Playwright runs an event loop in this thread for as long as it is open, so a module that uses this fixture
    cannot call `asyncio.run` itself: start its servers in another thread or process.
    """
    with chromium() as running:
        yield running
