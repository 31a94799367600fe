"""With a setuid Apptainer and no user namespaces."""

import pytest

pytestmark = pytest.mark.sites("setuid")
NAMESPACE = "read -r _ _ count </proc/self/uid_map; echo $count"
NOT_A_NEW_ONE = b"4294967295\n"


def test_a_sif_file_is_mounted(harness, lab):
    job = harness.run(f"{NAMESPACE}; echo $APPTAINER_CONTAINER", image=str(lab.sif))
    assert harness.output(job) == NOT_A_NEW_ONE + f"{lab.sif}\n".encode()


@pytest.mark.parametrize("container", ["apptainer", "none"])
def test_packed_steps_run_side_by_side(harness, workspace, container):
    harness.open(packing={"steps_at_once": 2}, container=container).start()
    jobs = harness.controller.submit_all([harness.spec(f"echo {n} > {n}; {NAMESPACE}") for n in range(2)])
    for number, job in enumerate(map(harness.finished, jobs)):
        assert job.details["packed"] and harness.output(job) == NOT_A_NEW_ONE
        assert (workspace / str(number)).read_text() == f"{number}\n"
