import pytest

from tests.changes.site import Site, file


@pytest.fixture
def site(tmp_path):
    """`landing` has 3 observations and 2 open windows."""
    with Site(tmp_path, file()) as site:
        site.show(3, context={"device": "mobile"})
        site.wait()
        site.show(2, lines=["h2"])
        assert site.observations() == 3
        yield site
