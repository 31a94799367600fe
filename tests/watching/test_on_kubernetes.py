import pytest
from kubernetes_backend.sites import Site, shared_cluster
from workflow.projects import until_exists, wait_for

from job_controller import Session

pytestmark = pytest.mark.kubernetes


def test_following_a_pod_with_no_controller_writes_nothing_in_its_home(project, pytestconfig):
    with Site(shared_cluster(pytestconfig)) as site:
        project.configure(pods={"type": "kubernetes", "kubeconfig": str(site.kubeconfig)})
        command = f"{until_exists('first')}; echo early; {until_exists('second')}; echo late"
        with Session(site.workspace, config=project.config) as session:
            step = session.submit(command, image=site.cluster.image, name="fit")
            wait_for(lambda: step.status == "running", "the pod")
        (site.workspace / "first").touch()
        follower = project.start("logs", "-f", "fit")
        assert follower.stdout.readline() == "early\n"
        assert not any(path.read_bytes() for path in project.state_dir.glob("runs/*/logs/*"))

        (site.workspace / "second").touch()
        with Session(site.workspace, config=project.config):
            assert project.finish(follower).stdout == "late\n"
