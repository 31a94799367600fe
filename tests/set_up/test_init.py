import shlex
from pathlib import Path

import pytest
import yaml

from job_controller.config.file import load_config

SERIAL = Path(__file__).parents[2] / "workflows/serial/reana.yaml"


def init(user, lab, code=0):
    return user.run("init", "lab", "--ssh-config", lab.ssh_config, code=code)


@pytest.mark.each_slurm
def test_from_a_site_with_modules_to_a_finished_workflow(user, lab, workspace):
    with lab.hidden("apptainer", "singularity") as folder:
        (lab.home / ".bashrc").write_text(f"""
            echo Welcome
            export SCRATCH={lab.scratch}
            module() {{
              case $* in
                '-t avail') printf '%s\\n' /opt/modules: gcc/13 'tools/Apptainer/1.3(default)' >&2 ;;
                'load tools/Apptainer/1.3') PATH={folder}:$PATH ;;
                *) return 1 ;;
              esac
            }}
            export -f module
        """)
        with lab.shim("sacctmgr", "[[ $* == *default* ]] || echo 'atlas|'; echo 'cms|'"):
            said = init(user, lab)
        text = user.config.read_text()
        assert text in said and len(text.splitlines()) < 20
        assert "short (1:00:00), long (infinite)" in text and "accounts: atlas, cms." in text
        settings = load_config(user.config).backends["slurm"]
        assert (settings.partition, settings.setup) == ("short", "module load tools/Apptainer/1.3")
        assert (settings.remote_root, settings.account) == (f"{lab.scratch}/job-controller", "cms")
        assert not Path(settings.remote_root).exists()

        user.config.write_text(f'{text}    image_map: {{"docker.io/library/bash:5": {lab.image}}}\n')
        user.run("run", SERIAL, "--workspace", workspace)
    assert (workspace / "results/top.txt").read_text()


def test_slurm_that_only_a_login_shell_finds(user, lab):
    with lab.hidden("sbatch", "sinfo") as folder:
        (lab.profile_d / "slurm.sh").write_text(f"PATH={folder}:$PATH\n")
        init(user, lab)
    settings = load_config(user.config).backends["slurm"]
    assert (settings.setup, settings.partition) == ("", "short")


def test_what_the_cluster_says_stays_text(user, lab):
    scratch = lab.scratch / "é #x {y} &z"
    lab.run(["mkdir", scratch])
    (lab.home / ".bashrc").write_text(f"export SCRATCH={shlex.quote(str(scratch))}")
    rows = r"no*|up|1:00|\nx\rstate_dir:|up|1|\nbroken|down|1|\n"
    with lab.shim("sinfo", f"printf '{rows}'"), lab.hidden("apptainer", "singularity"):
        assert "neither Apptainer" in init(user, lab)
    config = yaml.safe_load(user.config.read_text())
    assert set(config) == {"default_backend", "backends"} and "broken" not in user.config.read_text()
    assert config["backends"]["slurm"]["partition"] == "no"
    assert load_config(user.config).backends["slurm"].remote_root == f"{scratch}/job-controller"


def test_a_config_is_replaced_only_when_the_user_agrees(user, lab):
    user.config.write_text("mine")
    arguments = ("init", "lab", "--ssh-config", lab.ssh_config)
    assert "exists" in user.run(*arguments, code=1)
    user.on_terminal(*arguments, answers=[("Replace it?", "")], code=1)
    assert user.config.read_text() == "mine"
    user.on_terminal(*arguments, answers=[("Replace it?", "y")])
    assert load_config(user.config).backends["slurm"].remote_root == "~/.job-controller"


def test_nothing_is_written_for_a_host_that_will_not_do(user, lab):
    assert "is no host" in user.run("init", "a b", "--ssh-config", lab.ssh_config, code=1)
    with lab.hidden("sbatch"):
        assert "no sbatch" in init(user, lab, code=1)
    assert not user.config.exists()
