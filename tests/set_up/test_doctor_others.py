"""`doctor` for the local and Kubernetes backends, and for one that knows nothing of it."""

import pytest
from kubernetes_backend.sites import Site, set_quota
from lab.images import cached_images


@pytest.fixture
def site(kubernetes_lab):
    """Comes before `user`, whose TMPDIR does not last as long as the cluster."""
    with Site(kubernetes_lab) as made:
        yield made


def test_local_with_and_without_a_usable_image(user, apptainer, temporary):
    user.configure(here={"type": "local"})
    found = user.doctor()
    assert found["job"].startswith("ok") and found["container"].startswith("skipped")
    assert "with apptainer" in user.doctor("--image", cached_images()[0])["container"]
    assert "no such file" in user.doctor("--image", "/absent.sif", code=1)["container"]
    assert list(user.folder.iterdir()) == [user.config] and not list(temporary.iterdir())


def test_a_backend_with_only_a_check_and_a_state_dir_that_is_a_file(user, installed_third_party, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(installed_third_party))
    user.configure({"state_dir": str(user.config)}, tiny={"type": "tiny"}, other={"type": "local"})
    found = user.doctor("--backend", "tiny", code=1)
    assert list(found) == ["state_dir", "set-up"]
    assert "Set state_dir" in found["state_dir"] and found["set-up"].startswith("ok")


def configure(user, site, **settings):
    user.configure({"workspace_roots": [str(site.workspace)]}, cluster=site.target().settings | settings)


@pytest.mark.kubernetes
def test_kubernetes_runs_a_pod_and_keeps_nothing(site, user):
    configure(user, site, keep_statuses=["finished"], image_map={"any": site.cluster.image})
    found = user.doctor()
    assert list(found) == ["state_dir", "login", "rights", "admission", "job"]
    assert all(text.startswith("ok") for text in found.values()), found
    assert not site.jobs() and not list(site.workspace.iterdir())


@pytest.mark.kubernetes
def test_kubernetes_deletes_a_pod_that_waits(site, user):
    configure(user, site, node_selector={"absent": "label"})
    said = user.doctor("--image", site.cluster.image, "--timeout", "4", code=1)["job"]
    assert "still queued" in said and "It was cancelled" in said
    assert not site.jobs() and not list(site.workspace.iterdir())


@pytest.mark.kubernetes
def test_kubernetes_names_missing_rights(site, user):
    configure(user, site, namespace="default")
    assert "may not create jobs" in user.doctor(code=1)["rights"]


@pytest.mark.kubernetes
def test_kubernetes_without_an_image_and_with_a_full_quota(site, user):
    configure(user, site)
    assert "--image" in user.doctor()["job"]
    set_quota(site, {"count/jobs.batch": "0"})
    assert "exceeded quota" in user.doctor(code=1)["admission"]
