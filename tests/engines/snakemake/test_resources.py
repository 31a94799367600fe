import pytest

from job_controller.core.states import State
from job_controller.engines.snakemake.earlier_jobs import EarlierJob, EarlierJobs
from job_controller.engines.snakemake.resources import needs_of
from job_controller.errors import ControllerError


def asked(threads=1, **resources):
    options = dict(needs_of("Snakefile, line 1", "", threads, resources, {}).options)
    return options.pop("resources", {}) | options


@pytest.mark.parametrize(
    ("resources", "options"),
    [
        ({"unknown": 3, "tasks": -1, "slurm_account": ""}, {}),
        ({"threads": 4, "mem_mb": 500, "runtime": 90}, {"cpus": 4, "memory_mib": 500, "seconds": 5400}),
        ({"threads": 4, "cpus_per_task": 2}, {"cpus": 2}),
        ({"mem_mb": 1, "mem_mb_per_cpu": 200}, {"memory_mib": 200, "slurm_options": ["--mem-per-cpu=200"]}),
        ({"gpu": 2, "gpu_model": "a100"}, {"gpus": 2, "gpu_type": "a100"}),
        ({"gres": "gpu:v100:3"}, {"gpus": 3, "gpu_type": "v100"}),
        ({"gres": "gpu:2"}, {"gpus": 2}),
        ({"gres": "nvme:10"}, {"slurm_options": ["--gres=nvme:10"]}),
        (
            {"constraint": "'avx2'", "nodes": 2, "tasks": 8},
            {"slurm_constraint": "avx2", "nodes": 2, "tasks": 8},
        ),
        ({"qos": "a", "slurm_qos": "b"}, {"slurm_qos": "b"}),
        ({"slurm_extra": "'-q long --comment \"a b\"'"}, {"slurm_options": ["--qos=long", "--comment=a b"]}),
    ],
)
def test_what_a_rule_asks_for(resources, options):
    assert asked(**resources) == options


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"gpu": "many"}, "gpu is 'many'. Give a whole number"),
        ({"slurm_extra": "--comment='open"}, "not closed"),
        ({"slurm_extra": "; reboot"}, "';' is not understood"),
        ({"kubernetes_uid": "root"}, "kubernetes_uid"),
    ],
)
def test_a_bad_resource_is_named_with_its_place(resources, message):
    with pytest.raises(ControllerError, match=f"^Snakefile, line 1.*{message}"):
        asked(**resources)


@pytest.mark.parametrize(
    ("state", "unfetched", "marks", "is_taken_up"),
    [
        (State.RUNNING, False, {"mine"}, True),
        (State.RUNNING, False, set(), True),
        (State.RUNNING, False, {"another"}, False),
        (State.STOPPING, False, {"mine"}, False),
        (State.FINISHED, False, {"mine"}, True),
        (State.FINISHED, False, set(), False),
        (State.FAILED, False, {"mine"}, False),
        (State.FAILED, True, {"mine"}, True),
    ],
)
def test_which_earlier_job_is_taken_up(state, unfetched, marks, is_taken_up):
    jobs = EarlierJobs([EarlierJob("id", "fit", "mine", state, unfetched)])
    job, live = jobs.claim("fit", marks)
    assert (bool(job), live) == (is_taken_up, [] if state.is_final else ["id"])
    assert jobs.claim("fit", marks) == (None, [])


def test_mpi_may_name_a_program_and_folders_add_up():
    def options(**resources):
        return needs_of("Snakefile, line 1", "", 1, resources, {"cluster_folders": ["/a"]}).options

    assert options(mpi="srun") == {"cluster_folders": ["/a"]}
    assert options(mpi="pmix", cluster_folders="/b, /c:rw") == {
        "cluster_folders": ["/a", "/b", "/c:rw"],
        "mpi": "pmix",
    }
