import json
from contextlib import closing

from slurm.bench import Bench


def test_following_a_step_on_the_cluster_and_settling_its_clash(project, call, lab, workspace):
    bench = Bench(lab, workspace, project.root / "bench", {})
    project.config = bench.write_config()
    with closing(bench.controller):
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
