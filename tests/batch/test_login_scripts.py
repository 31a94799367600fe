"""What login scripts and `setup` leave behind, and what only a login shell has."""

import pytest
from batch.bench import Bench, tree_of
from lab import SlurmLab

PACKING = {"allocations": 1, "steps_at_once": 2}
DISTURBANCES = """
export APPTAINER_DISABLE_CACHE=true SINGULARITY_DISABLE_CACHE=true APPTAINER_WRITABLE=1
export SBATCH_ARRAY_INX=0-3 SBATCH_WAIT=1 SBATCH_EXPORT=NONE SQUEUE_STATES=failed SLURM_ARRAY_TASK_ID=7
export CDPATH=/usr GLOBIGNORE='*' BASH_ENV=$HOME/bash_env job=mine scratch=mine PATH=.:$PATH
export RSYNC_CHECKSUM_LIST=nonsense RSYNC_MAX_ALLOC=1
for name in rm cp mv mkdir find sbatch squeue rsync apptainer unshare signal submit slurm; do
  eval "$name() { echo wrong $name; return 9; }; export -f $name"
done
umask 027; readonly TMOUT=1; export TMOUT POSIXLY_CORRECT=1
shopt -s failglob nocasematch; set -o noclobber -o noglob -o errexit -o nounset; export SHELLOPTS BASHOPTS
"""
MODULE = 'module() {{ [[ $1 == load ]] && export LOADED="${{LOADED-}}$2" PATH={folder}:$PATH; }}\n'


def on_cluster(lab, *options):
    return lab.run(["mktemp", "-p", lab.scratch, *options]).stdout.strip()


@pytest.mark.parametrize("place", [".bashrc", "setup"])
def test_nothing_that_is_left_behind_disturbs_a_step(slurm, lab, workspace, place):
    sif = on_cluster(lab, "--suffix=.sif")
    lab.run(["cp", lab.sif, sif])
    (lab.home / "bash_env").write_text("set -o noclobber")
    binding = f"export APPTAINER_BIND={lab.scratch}:/site,{lab.scratch}:{workspace} APPTAINERENV_GIVEN=yes"
    if place == ".bashrc":
        site = "export SLURM_CLUSTERS=absent SBATCH_GRES=absent SBATCH_PARTITION=long"
        (lab.home / ".bashrc").write_text(f"{binding}\n{site}\n{DISTURBANCES}")
    bench = slurm(partition=None, setup=f"{binding}\n{DISTURBANCES}" * (place == "setup"))
    (workspace / "old").write_text("old")
    (workspace / "find").write_text("#!/bin/sh\nexit 1")
    (workspace / "find").chmod(0o755)
    job = bench.submit(
        "rm old; mkdir d; echo new > d/new; echo given=$GIVEN; [ ! -d /site ] || echo bound", image=sif
    )
    log = bench.wait(job)
    assert tree_of(workspace).keys() == {b"find", b"d", b"d/new"} == tree_of(bench.mirror).keys()
    assert bench.job(job).details["isolation"] == "copy"
    assert lab.run(["cmp", lab.sif, sif]).returncode == 0
    [run] = bench.slurm_runs()
    if place == "setup":
        assert log.startswith("given=yes\nbound\n") and "`setup` sets APPTAINER_BIND=" in log
    else:
        assert (log, run["partition"]) == ("given=\n", "long")


def test_programs_and_modules_of_a_login_shell_cost_one_login_shell(slurm, lab):
    logins, scratch = on_cluster(lab), on_cluster(lab, "-d")
    with lab.hidden("sbatch", "rsync") as programs, lab.hidden("apptainer", "singularity") as module:
        profile = f"echo >> {logins}; export SCRATCH={scratch} PATH={programs}:$PATH\n"
        (lab.profile_d / "site.sh").write_text(profile + MODULE.format(folder=module))
        bench = slurm(setup="module load apptainer", remote_root="$SCRATCH/root")
        for job in bench.submit_all(["echo $IMAGE_VARIABLE"] * 2):
            assert bench.wait(job) == "from-image\n"
        assert lab.run(f"wc -l < {logins}; ls {scratch}").stdout.split() == ["1", "root"]
        assert slurm(container="none").run("module load x && echo $LOADED").startswith("x\n")


def test_a_runtime_that_only_the_nodes_login_shell_finds(slurm, lab):
    logins = on_cluster(lab)
    with lab.hidden("apptainer", "singularity") as folder:
        profile = f'[ -z "$SLURM_JOB_ID" ] || {{ echo >> {logins}; PATH={folder}:$PATH; }}'
        (lab.profile_d / "site.sh").write_text(profile)
        bench = slurm()
        assert [bench.run("echo ran") for _ in range(2)] == ["ran\n"] * 2
    assert lab.run(["cat", logins]).stdout == "\n"


@pytest.mark.parametrize(
    ("script", "text", "words"),
    [
        (".bashrc", "exec zsh", "starts another shell"),
        (".bashrc", "read -r answer", "waits for input"),
        (".bashrc", "exit", "ends the shell"),
        pytest.param(".bashrc", "cat", "waits, or", marks=pytest.mark.slow),
        (".bash_profile", "exec zsh", "replaces it"),
        pytest.param(
            ".bash_profile",
            "until read -r answer; do sleep 1; done",
            "still running after",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_login_script_that_never_returns(slurm, lab, script, text, words):
    (lab.home / script).write_text(text)
    waits = "cat" in text or "until" in text
    log = slurm(setup="module load x; true", command_timeout=3 if waits else 60).run("true", "failed")
    assert "never returns" in log and words in log and script in log


def test_a_profile_that_never_returns_is_no_harm_where_nothing_needs_it(slurm, lab):
    (lab.home / ".bash_profile").write_text("exec zsh")
    assert slurm(setup="export A=b", container="none").run("echo $A").startswith("b\n")


def test_a_setup_that_exits_is_named(slurm):
    assert "`setup` failed" in slurm(setup="exit").run("true", "failed")
    assert "`setup` failed on node1" in slurm(setup='[ -z "$SLURM_JOB_ID" ] || exit').run("true", "failed")


@pytest.mark.slow_except("apptainer")
@pytest.mark.parametrize("container", ["none", "apptainer"])
def test_nothing_shows_of_how_a_step_was_batched(slurm, lab, container):
    (lab.home / ".bashrc").write_text(
        "export LC_ALL=POSIX job=mine; greet() { echo hello; }; export -f greet"
    )
    setup = "exec 7</dev/null; trap '' PIPE; export {,APPTAINERENV_}THREADS=$SLURM_CPUS_PER_TASK"
    # What differs between any two jobs.
    own = "SLURM_(JOB_?ID|TASK_PID|SUBMIT_DIR|JOB_.*_TIME)|SSH_.*|(OLD)?PWD|REANA_WORKSPACE|.*_SECRETS"
    own += "|SLURM_(NPROCS|EXACT)|SRUN_CPUS_PER_TASK"  # they keep a packed step's srun to its share
    look = f"""env | grep -vE '^({own})=' | sed 's/=step\\..*/=step/' | sort
        umask; ls /proc/self/fd; grep -e SigIgn -e SigBlk /proc/self/status; greet 2>/dev/null; true"""
    settings = {"container": container, "setup": setup, "cpus": 2, "memory": "100M"}
    bench, packing = slurm(**settings), slurm(**settings, packing=PACKING)
    alone = bench.run(look)
    for batching in (bench, packing):
        assert [batching.wait(job) for job in batching.submit_all([look] * 2)] == [alone] * 2
    lines = alone.splitlines()
    assert {"SLURM_CPUS_PER_TASK=2", "THREADS=2", "0022"} <= set(lines) and "7" not in lines
    assert not [line for line in lines if line.startswith(("GOGC", "APPTAINER_TMPDIR", "JOB_CONTROLLER_SET"))]
    if container == "none":
        assert {"LC_ALL=POSIX", "job=mine", "hello", "SLURM_MEM_PER_NODE=100"} <= set(lines)


@pytest.mark.slow
def test_lmod(tmp_path):
    with SlurmLab(lmod=True) as lab, lab.hidden("apptainer", "singularity", "sbatch") as folder:
        (lab.modulefiles / "site.lua").write_text(
            f'prepend_path("PATH", "{folder}"); setenv("APPTAINER_DISABLE_CACHE", "true")'
        )
        (lab.modulefiles / "tool.lua").write_text('setenv("TOOL", "loaded")')
        for container, command, said in (
            ("apptainer", "echo $IMAGE_VARIABLE", "from-image\n"),
            ("none", "module load tool && bash -c 'ml -t list; echo $TOOL'", "site\ntool\nloaded\n"),
        ):
            settings = {"setup": "module load site", "container": container}
            bench = Bench(lab, lab.workspaces, tmp_path / container, settings)
            try:
                assert bench.run(command).startswith(said)
            finally:
                bench.controller.close()
