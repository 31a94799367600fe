"""Two accounts with one cache on NFS, at a site that hides each one's jobs from the other."""

import json

import pytest
from click.testing import CliRunner
from lab import Registry
from lab.waiting import wait_until

from job_controller.cli import main

pytestmark = pytest.mark.sites("nfs")

PROJECT = "/scratch/project"
SHARING = {"remote_root": PROJECT, "cache": {"group": "project"}}


@pytest.fixture
def image(lab):
    with Registry() as registry, lab.reaching(int(registry.address.rpartition(":")[2])):
        registry.push("shared:1", marker="pulled")
        yield f"{registry.address}/shared:1"


def test_an_image_stays_while_a_hidden_job_of_another_account_uses_it(site, lab, harness, image, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(json.dumps({"backends": {"slurm": site.backend_config(**SHARING)}}))

    def pruned():
        result = CliRunner().invoke(main, ["cache", "prune", "--json", "--config", str(config)])
        assert result.exit_code == 0, result.output
        return [entry["name"] for entry in json.loads(result.stdout)["removed"]]

    lab.administer(f"install -d -m 2770 -g project /export{PROJECT}")
    as_colleague = {"host": f"colleague@{lab.host}", **SHARING}
    harness.open(**as_colleague).start()
    job = harness.submit("cat /marker; echo up; sleep 1h", image=image)
    harness.wait_for_log(job, "up\n")
    assert harness.log(job).startswith("pulled")
    assert lab.administer("pgrep squashfuse", check=False).stdout, "the SIF is mounted, not unpacked"
    harness.close()

    lab.administer(f"touch --no-create --date='-30 days' /export{PROJECT}/cache-*/entries/image-*/refs/*")
    assert lab.run("squeue --noheader", user="colleague").stdout
    assert not lab.run("squeue --noheader").stdout
    # The login node must see that the reference is old, or its youth alone would keep the image.
    old = f"find {PROJECT}/cache-*/entries/image-*/refs -type f -mtime +7"
    wait_until(lambda: lab.run(old).stdout, "the reference to look old", harness.timeout)
    assert pruned() == []

    harness.open(**as_colleague).start()
    harness.controller.cancel([job.id])
    wait_until(lambda: harness.controller.job(job.id).released, "the job's release", harness.timeout)
    wait_until(pruned, "the image to go", harness.timeout)
