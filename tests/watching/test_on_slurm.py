import json

import pytest
from batch.bench import Bench

from job_controller.api import AccessPolicy, create_app


@pytest.fixture
def bench(project, lab, workspace):
    made = Bench(lab, workspace, project.root / "bench", {})
    project.config = made.write_config()
    yield made
    made.controller.close()


def test_following_a_step_on_the_cluster_and_settling_its_clash(project, call, bench, workspace):
    job_id = bench.submit_gated("echo early", "echo late; echo step > shared", name="fit")
    follower = project.start("logs", "-f", "fit")
    assert follower.stdout.readline() == "early\n"
    (workspace / "shared").write_text("engine\n")
    bench.open_gate(job_id)
    followed = project.finish(follower)
    assert followed.stdout == "late\n"
    assert "Clash on shared" in followed.stderr

    (conflict,) = json.loads(call("conflicts", "--diff", "--json").stdout)["conflicts"]
    assert conflict["diff"].endswith("-engine\n+step\n")
    call("conflicts", job_id[:8], "--take", "step")
    assert bench.run("cat shared").startswith("step\n")


def test_following_across_a_dropped_link_loses_and_repeats_nothing(project, bench, lab):
    job_id = bench.submit_gated("echo early", "seq 3", name="fit")
    follower = project.start("logs", "-f", "fit")
    assert follower.stdout.readline() == "early\n"
    with lab.relay.refusing():
        lab.relay.cut()
        assert "cannot be read just now" in follower.stderr.readline()
        bench.open_gate(job_id)
    assert project.finish(follower).stdout == "1\n2\n3\n"


@pytest.mark.parametrize("ending", ["by itself", "killed"])
def test_following_with_no_controller_notices_the_end(project, bench, lab, ending):
    job_id = bench.submit_gated("echo early", "echo late", name="fit")
    bench.until(lambda: bench.job(job_id).state == "running")
    slurm_id = bench.slurm_id(job_id)
    bench.controller.close()
    if ending == "by itself":  # the wrapper's word is enough
        config = json.loads(project.config.read_text())
        config["backends"]["slurm"]["poll_interval"] = 3600
        project.config.write_text(json.dumps(config))
    follower = project.start("logs", "-f", "fit")
    assert follower.stdout.readline() == "early\n"
    if ending == "killed":
        lab.run(["scancel", slurm_id])
    else:
        bench.open_gate(job_id)
    followed = project.finish(follower, status=1)
    assert "The job has ended" in followed.stderr and ("late" in followed.stdout) == (ending != "killed")
    bench.open()
    bench.wait(job_id, "failed" if ending == "killed" else "finished")


def test_the_api_gives_live_output_and_asks_for_patience_while_the_link_is_down(bench, lab):
    client = create_app(bench.controller, AccessPolicy(token=None, loopback=True)).test_client()
    job_id = bench.submit_gated("echo early", "echo late")
    bench.slurm_id(job_id)

    def ask(offset):
        return client.get(f"/jobs/{job_id}/output?offset={offset}")

    bench.until(lambda: ask(0).json == {"text": "early\n", "next_offset": 6, "ended": False})
    with lab.relay.refusing():
        lab.relay.cut()
        assert ask(6).status_code == 503
    bench.open_gate(job_id)
    bench.wait(job_id)
    assert ask(6).json == {"text": "late\n", "next_offset": 11, "ended": True}
