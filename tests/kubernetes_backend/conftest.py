import pytest
from conformance.harness import Harness
from kubernetes_backend.sites import Site
from lab.kubernetes import StandInCluster, ThrowawayCluster


@pytest.fixture
def site(kubernetes_lab):
    with Site(kubernetes_lab) as made:
        yield made


@pytest.fixture
def harness(site, tmp_path, monkeypatch):
    with Harness(site.target(), tmp_path / "state", monkeypatch) as made:
        yield made


@pytest.fixture
def throwaway(site):
    if not isinstance(site.cluster, ThrowawayCluster):
        pytest.skip("needs the lab's own control plane")
    return site.cluster


@pytest.fixture
def stand_in_node(site):
    if not isinstance(site.cluster, StandInCluster):
        pytest.skip("writes a pod's status, which a real kubelet would overwrite")
    return site.cluster.node


@pytest.fixture
def real_kubelet(site):
    if not site.cluster.has_real_kubelet:
        pytest.skip("needs a real kubelet: make test-kubernetes")
