import pytest

from job_controller.config.step_options import StepOptions
from job_controller.engines.resources import resource_options


@pytest.mark.parametrize(
    ("needs", "options"),
    [
        ({}, {}),
        ({"cpus": 2}, {"slurm_cpus": 2, "kubernetes_cpu_request": "2", "htcondor_request_cpus": "2"}),
        ({"cpus": 0.25}, {"slurm_cpus": 1, "kubernetes_cpu_request": "250m", "htcondor_request_cpus": "1"}),
        (
            {"memory": 953.7},
            {
                "slurm_memory": "954M",
                "kubernetes_memory_request": "954Mi",
                "kubernetes_memory_limit": "954Mi",
                "htcondor_request_memory": "954M",
            },
        ),
        ({"time": 61}, {"slurm_time": "2", "kubernetes_job_timeout": 61, "htcondor_max_runtime": "61"}),
        ({"gpus": "a100:2"}, {"slurm_gpus": "a100:2", "htcondor_request_gpus": "a100:2"}),
        ({"disk": 10}, {"htcondor_request_disk": "10M"}),
    ],
)
def test_needs_become_valid_options_of_each_backend(needs, options):
    assert StepOptions(**resource_options(**needs)).as_options() == options
