import socket

import pytest
from runs.projects import EXAMPLES, IMAGE, files_in, serial


@pytest.fixture
def cluster(project):
    """A Slurm backend whose host is a port of ours. Nothing may connect to it."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        host = f"me@127.0.0.1:{server.getsockname()[1]}"
        project.configure(slurm={"type": "slurm", "host": host, "partition": "short"})
        yield
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def dry_run(project, call, *arguments, status=0):
    before = files_in(project.root)
    result = call(
        "run", project.reana_yaml, "--workspace", project.workspace, "--dry-run", *arguments, status=status
    )
    assert files_in(project.root) == before
    return result


def test_it_shows_files_and_steps_and_touches_nothing(project, call, cluster):
    project.add("data/events", "x" * 2048)
    project.workspace.mkdir()
    (project.workspace / "present").write_text("x" * 1024)
    inputs = {"directories": ["data"], "parameters": {"n": 1}}
    project.write(serial("fit $n", "plot", slurm_time="1:30:00"), inputs=inputs)
    shown = dry_run(project, call, "-p", "n=7").stdout
    for part in (
        "2 files, 3.0 KiB",
        "2.0 KiB  data/events",
        "2 steps:",
        "s2 on slurm",
        IMAGE,
        "fit 7",
        "--partition=short",
        "--time=",
    ):
        assert part in shown


def test_yadage_stages_that_depend_on_results_are_named(project, call, cluster):
    project.reana_yaml = EXAMPLES / "multistep/reana.yaml"
    shown = dry_run(project, call).stdout
    assert "at first" in shown
    assert "sum" in shown.partition("once earlier ones have finished:")[2]
    assert f"{project.workspace}/" in shown
    assert str(EXAMPLES) not in shown


@pytest.mark.parametrize(
    ("keys", "message"), [({"slurm_time": "soon"}, "soon"), ({"compute_backend": "grid"}, "grid")]
)
def test_it_refuses_what_a_run_would(project, call, cluster, keys, message):
    project.write(serial("true", **keys))
    assert message in dry_run(project, call, status=1).stderr
