import pytest

from tests.webhooks.caches import Caches


@pytest.fixture
def new_caches(cluster):
    """Makes a `Caches`. Its CRD is deleted afterwards, as the API server would keep calling its webhook."""
    made = []
    yield lambda **options: made.append(Caches(**options)) or made[-1]
    for caches in made:
        cluster.delete(caches.crd)
