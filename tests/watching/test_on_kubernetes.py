import pytest
from kubernetes_backend.sites import Site
from runs.projects import until_exists, wait_for

from job_controller import Session

pytestmark = pytest.mark.kubernetes


def test_following_a_pod_with_no_controller_writes_nothing_in_its_home(project, kubernetes_lab):
    with Site(kubernetes_lab) as site:
        project.configure(pods={"type": "kubernetes", "kubeconfig": str(site.kubeconfig)})
        command = f"{until_exists('first')}; echo early; {until_exists('second')}; echo late"
        options = {"kubernetes_cpu_request": "250m", "kubernetes_memory_limit": "64Mi"}
        with Session(site.workspace, config=project.config) as session:
            step = session.submit(command, image=site.cluster.image, name="fit", options=options)
            wait_for(lambda: step.status == "running", "the pod")
        (site.workspace / "first").touch()
        follower = project.start("logs", "-f", "fit")
        assert follower.stdout.readline() == "early\n"
        assert not any(path.read_bytes() for path in project.state_dir.glob("runs/*/logs/*"))

        (site.workspace / "second").touch()
        followed = project.finish(follower, status=1)
        assert followed.stdout == "late\n" and "The job has ended" in followed.stderr
        with Session(site.workspace, config=project.config) as session:
            session.wait(session.steps())
    project.call("report")
    page = (project.root / "report.html").read_text()
    assert "of 0.25<" in page and "of 64.0 MiB<" in page and "tell neither CPU time nor peak memory" in page
