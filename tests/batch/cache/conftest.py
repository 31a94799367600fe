import pytest
from batch.cache.site import Site
from lab import Registry


@pytest.fixture
def site(lab, tmp_path):
    with Site(lab, tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def shared_registry():
    with Registry() as started:
        yield started


@pytest.fixture
def registry(shared_registry):
    shared_registry.reset_counts()
    return shared_registry
