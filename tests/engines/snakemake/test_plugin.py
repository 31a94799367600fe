"""`snakemake --executor job-controller`, on the Slurm lab."""

import csv
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from engines.snakemake.user import IN_BASH, OURS, results_in
from runs.projects import EXAMPLES, LOCAL, until_exists, wait_for
from runs.wheel import install_wheel

from job_controller import Session

RULE_KINDS = Path(__file__).with_name("rule_kinds")
GATED = """
    rule all:
        input: "out/a", "out/b"
        output: "both"
        shell: "cat {{input}} > {{output}}"
    rule slow:
        output: "out/{{name}}"
        shell: "echo half > {{output}}; {wait}; echo {word} >> {{output}}"
"""


def noting_sbatch(lab, workspace):
    notes = lab.scratch / f"sbatch-{workspace.name}"
    return notes, lab.shim(
        "sbatch", f'echo "$*" | tr "\\n" " " >> {notes}; echo >> {notes}; exec "$REAL" "$@"'
    )


def test_each_kind_of_rule_gives_the_files_of_plain_snakemake(cluster, tmp_path):
    shutil.copytree(RULE_KINDS, cluster.folder, dirs_exist_ok=True)
    cluster.add("Snakefile", IN_BASH + cluster.made("Snakefile"))
    plain = shutil.copytree(cluster.folder, tmp_path / "plain")
    reference = cluster.start_snakemake(executor=("--cores", "4"), folder=plain)
    cluster.snakemake()
    assert reference.wait() == 0
    assert results_in(cluster.folder) == results_in(plain)
    assert cluster.made("results/gathered.txt") == "A\nA\nC\nC\nG\nG\n"
    assert {"finish (final (sample=b c))", "consume+produce (consume)"} <= set(cluster.names())
    ours, theirs = (
        list(csv.DictReader((folder / "benchmarks/a.tsv").read_text().splitlines(), delimiter="\t"))
        for folder in (cluster.folder, plain)
    )
    assert [list(row) for row in ours] == [list(row) for row in theirs] and float(ours[1]["s"]) > 0
    assert "Nothing to be done" in cluster.snakemake()


@pytest.mark.slow
def test_the_plugin_of_an_installed_wheel_has_its_settings(cluster, lab):
    python = install_wheel(cluster.root).with_name("python")
    assert list(python.parents[1].glob("lib/*/site-packages/snakemake_executor_plugin_job_controller/*.py"))
    shutil.copytree(EXAMPLES / "multistep-snakemake", cluster.folder, dirs_exist_ok=True)
    cluster.add(
        "Snakefile", cluster.made("Snakefile").replace("    params:", '    benchmark: "t.tsv"\n    params:')
    )
    cluster.configure(local=LOCAL, cluster=lab.backend_config())
    settings = ["--job-controller-config", cluster.config, "--job-controller-backend", "cluster"]
    environment = os.environ | cluster.environment | {"PYTHONPATH": ""}
    subprocess.run(
        [python, "-m", "snakemake", *OURS, *settings], cwd=cluster.folder, env=environment, check=True
    )
    assert cluster.made("sum/total.txt") == "91\n"
    assert {job.spec.backend for job in cluster.jobs()} == {"cluster"}


@pytest.mark.slow
def test_a_profile_for_the_slurm_plugin_carries_over(cluster, lab, workspace):
    cluster.add(
        "profile/config.yaml",
        """
        executor: job-controller
        jobs: 50
        software-deployment-method: apptainer
        default-resources:
          slurm_account: 1234
          slurm_partition: "'short'"
          mem_mb: 300
          runtime: 10
        set-threads: {fit: 3}
        set-resources:
          fit:
            slurm_partition: long
            runtime: 2h
            slurm_extra: "'--comment=fitting --nice 5'"
        """,
    )
    cluster.snakefile(
        f"""
        rule fit:
            input: "first"
            output: "second"
            resources: mem="1GB"
            {IN_BASH}
            shell: "echo $SLURM_CPUS_PER_TASK $IMAGE_VARIABLE > {{output}}"
        rule tasks:
            output: "first"
            resources: tasks=2, mpi="srun"
            shell: "{{resources.mpi}} -n {{resources.tasks}} echo task > {{output}}"
        """
    )
    notes, shim = noting_sbatch(lab, workspace)
    with shim:
        said = cluster.snakemake("--apptainer-args=-B /data", executor=("--profile", "profile"))
    assert "--apptainer-args does not reach the jobs" in said
    assert (cluster.made("first"), cluster.made("second")) == ("task\ntask\n", "3 from-image\n")
    first, second = (set(line.split()) for line in notes.read_text().splitlines())
    assert {"--account=1234", "--partition=short", "--mem=300M", "--ntasks=2"} <= first
    assert {"--partition=long", "--mem=1000M", "--comment=fitting", "--nice=5"} <= second
    assert [job.spec.options["resources"]["seconds"] for job in cluster.jobs()] == [600, 7200]


@pytest.mark.slow
def test_a_script_has_the_modules_of_its_rule(cluster, lab):
    module = 'module() { [[ $1 == purge ]] || export LOADED="${*:2}"; }'
    (lab.home / ".bashrc").write_text(f"{module}\nexport -f module\n")
    cluster.add("make.sh", 'echo "${snakemake_params[word]}, ${LOADED-none}" > "${snakemake_output[0]}"\n')
    cluster.snakefile(
        """
        rule scripted:
            output: "scripted"
            params: word=config["word"]
            envmodules: "python", "tool/1.2"
            script: "make.sh"
        """
    )
    cluster.snakemake("--config", "word=two words")
    assert cluster.made("scripted") == "two words, python tool/1.2\n"
    cluster.snakemake("--forceall", "--config", "word=one", "--sdm", "conda")
    assert cluster.made("scripted") == "one, none\n"


@pytest.mark.slow
def test_failures_say_why_and_keep_going_runs_the_rest(cluster, tmp_path):
    (tmp_path / "far").write_text("away")
    cluster.add("never.py", "")
    cluster.snakefile(
        f"""
        rule all:
            input: "broken", "python", "outside", "refused", "good"
        rule broken:
            output: "broken"
            log: "logs/broken.log"
            shell: "echo half > {{output}}; echo no such sample > {{log}}; false | true"
        rule python:
            output: "python"
            script: "never.py"
        rule outside:
            input: "{tmp_path}/far"
            output: "outside"
            shell: "cp {{input}} {{output}}"
        rule refused:
            output: "refused"
            resources: compute_backend="nowhere"
            shell: "touch {{output}}"
        rule good:
            input: "first"
            output: "good"
            shell: "cp {{input}} {{output}}"
        rule first:
            output: "first"
            shell: "sleep 2; echo fine > {{output}}"
        """,
        IN_BASH,
    )
    said = cluster.snakemake("--keep-going", status=1)
    assert "The step broken failed on slurm" in said and "| no such sample" in said
    assert "The script needs Python 3.7 or later" in said
    assert cluster.made("outside") == "away"
    assert f"{cluster.folder}/Snakefile, line 16, rule refused: " in said
    assert cluster.made("good") == "fine\n" and not (cluster.folder / "broken").exists()


@pytest.mark.slow
def test_ctrl_c_cancels_and_leaves_no_half_written_output(cluster, lab):
    cluster.snakefile(GATED.format(wait="sleep 200", word="whole"), IN_BASH)
    process = cluster.start_snakemake()
    cluster.wait_until_running(process, "slow (name=a)", "slow (name=b)")
    os.killpg(process.pid, signal.SIGINT)
    cluster.finish_snakemake(process, 1)
    assert {state for _, state in cluster.states()} == {"stopped"}
    assert not list(cluster.folder.glob("out/*"))
    wait_for(lambda: not lab.run("squeue --noheader").stdout, "an empty queue")


@pytest.mark.slow
def test_a_second_ctrl_c_while_the_link_is_down_says_how_to_stop_the_jobs(cluster, lab):
    cluster.snakefile(GATED.format(wait="sleep 200", word="whole"))
    process = cluster.start_snakemake()
    cluster.wait_until_running(process, "slow (name=a)", "slow (name=b)")
    with lab.relay.refusing():
        os.killpg(process.pid, signal.SIGINT)
        wait_for(lambda: {state for _, state in cluster.states()} == {"stopping"}, "the cancel")
        os.killpg(process.pid, signal.SIGINT)
        said = cluster.finish_snakemake(process, 1)
    cluster.call(*said.partition("reached: job-controller ")[2].splitlines()[0].split())
    assert {state for _, state in cluster.states()} == {"stopped"}


@pytest.mark.slow
def test_steps_get_the_umask_of_snakemake_and_of_a_session(cluster, request):
    usual = os.umask(0o077)
    request.addfinalizer(lambda: os.umask(usual))
    cluster.snakefile('rule a:\n    output: "made/out"\n    shell: "touch made/out"\n', IN_BASH)
    cluster.snakemake()
    with Session(cluster.folder, config=cluster.config) as session:
        session.submit("mkdir more; touch more/out", image="").wait()
    paths = (cluster.folder / name for name in ("made", "made/out", "more", "more/out"))
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o700, 0o600] * 2


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["slurm", "local"])
def test_a_killed_snakemake_takes_its_jobs_up(cluster, lab, workspace, backend):
    gate = lab.scratch / f"gate-{workspace.name}"
    cluster.snakefile(GATED.format(wait=until_exists(gate), word="whole"))
    process = cluster.start_snakemake("--job-controller-backend", backend)
    cluster.wait_until_running(process, "slow (name=a)", "slow (name=b)")
    assert "cannot be locked" in cluster.snakemake(status=1)
    cluster.kill(process)
    gate.touch()
    assert cluster.snakemake("--job-controller-backend", backend).count("Taking up") == 2
    assert cluster.made("both") == "half\nwhole\n" * 2
    assert cluster.names() == ["all", "slow (name=a)", "slow (name=b)"]


@pytest.mark.slow
def test_the_job_of_a_rule_that_was_edited_meanwhile_is_replaced(cluster):
    cluster.snakefile(GATED.format(wait="sleep 200", word="old"))
    process = cluster.start_snakemake()
    cluster.wait_until_running(process, "slow (name=a)", "slow (name=b)")
    cluster.kill(process)
    cluster.snakefile(GATED.format(wait="true", word="new"))
    cluster.snakemake()
    assert cluster.made("both") == "half\nnew\n" * 2
    assert [state for _, state in cluster.states()] == ["stopped"] * 2 + ["finished"] * 3


@pytest.mark.slow
def test_results_are_not_sent_up_again(cluster, lab):
    cluster.snakefile(
        """
        rule measure:
            input: expand("parts/{n}", n=range(8))
            output: "size"
            shell: "cat {input} | wc -c > {output}"
        rule make:
            output: expand("parts/{n}", n=range(8))
            shell: "for part in {output}; do head -c 500000 /dev/urandom > $part; done"
        """
    )
    cluster.snakemake()
    assert cluster.made("size") == "4000000\n" and (cluster.folder / "parts/0").stat().st_size == 500000
    assert lab.relay.bytes_up < 1_000_000


@pytest.mark.slow
def test_a_scatter_of_1000_goes_in_a_few_arrays(cluster, lab, workspace):
    cluster.snakefile(
        """
        rule all:
            input: expand("out/{n}", n=range(1000))
        rule one:
            output: "out/{n}"
            shell: "echo {wildcards.n} > {output}"
        """,
        IN_BASH,
    )
    notes, shim = noting_sbatch(lab, workspace)
    lab.run("scontrol update PartitionName=short State=DOWN")
    try:
        with shim:
            process = cluster.start_snakemake()
            wait_for(
                lambda: lab.run("squeue --noheader --array").stdout.count("\n") == 1000, "the queue", 240
            )
            os.killpg(process.pid, signal.SIGINT)
            cluster.finish_snakemake(process, 1)
    finally:
        lab.run("scontrol update PartitionName=short State=UP")
    assert len(notes.read_text().splitlines()) <= 3
