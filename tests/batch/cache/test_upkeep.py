"""The size limit, `cache ls`, `cache prune` and `gc`."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from batch.cache.site import MIB, noise, sha256, until
from click.testing import CliRunner

from job_controller.cli import main
from job_controller.config.file import load_config
from job_controller.core.states import State
from job_controller_slurm import SlurmBackend

SMALL = {"min_input_size": "1MiB"}


@pytest.fixture
def closed_partition(lab):
    lab.run("scontrol update PartitionName=short State=DOWN")
    yield lambda: lab.run("scontrol update PartitionName=short State=UP")
    lab.run("scontrol update PartitionName=short State=UP")


def age(lab, folder, days):
    lab.run(["find", folder, "-exec", "touch", "-h", "-d", f"-{days} days", "{}", "+"])


def names(items):
    return [item["name"] for item in items]


def test_the_least_recently_used_entry_goes_to_keep_the_limit(site):
    controller = site.controller(**SMALL, max_size="2.5MiB")
    for name in "abac":
        site.run(controller, "true", site.workspace({name: noise(MIB, name)}))
    until(lambda: len(site.entries()) == 2)
    assert names(site.ask("cache", "ls")["entries"]) == ["a", "c"]
    table = site.invoke("cache", "ls").output
    assert sha256(noise(MIB, "a"))[:12] in table and "2 items, 2.0 MiB" in table

    assert names(site.ask("cache", "prune", "--dry-run")["removed"]) == ["a", "c"]
    assert names(site.ask("cache", "prune", "--max-size", "1MiB")["removed"]) == ["a"]
    assert site.entries() == [site.input_entry(noise(MIB, "c"))]


def test_each_entry_is_deleted_once(site):
    site.run(site.controller(**SMALL), "true", site.workspace({name: noise(MIB, name) for name in "abcdef"}))
    settings = load_config(site.config()).backends["slurm"]
    with ThreadPoolExecutor() as pool:
        shares = list(pool.map(lambda _: SlurmBackend.prune_cache(settings, 0, False), range(3)))
    assert sorted(item.name for share in shares for item in share) == list("abcdef")
    assert not site.entries() and not os.listdir(site.cache / "work")


def test_a_queued_job_keeps_everything_while_its_controller_is_down(site, lab, registry, closed_partition):
    registry.push("queued:1", "queued")
    data = noise(MIB)
    controller, workspace = site.controller("home", **SMALL, max_size=1), site.workspace({"input": data})
    job = site.submit(
        controller, f"cat /marker; sha256sum {workspace}/input", workspace, f"{registry.address}/queued:1"
    )
    until(lambda: controller.job(job).state is State.PENDING)
    controller.close()
    for entry in site.entries():
        age(lab, entry / "refs", 30)

    assert [entry["in_use"] for entry in site.ask("cache", "ls")["entries"]] == [True, True]
    assert site.ask("cache", "prune")["removed"] == []
    swept = site.ask("gc", "--older-than", "0")
    assert swept["removed"] == [] and [item["kind"] for item in swept["kept"]] == ["workspace", "controller"]

    closed_partition()
    assert f"queued{sha256(data)}" in site.output(site.controller("home", **SMALL), job)
    assert not list(site.cache.glob("entries/image-*/refs/*"))
    assert len(site.ask("cache", "prune")["removed"]) == 2


@pytest.mark.slow
@pytest.mark.each_slurm
def test_the_references_of_a_controller_that_is_gone_expire(site, lab, registry, closed_partition):
    registry.push("left:1")
    controller = site.controller()
    job = site.submit(controller, image=f"{registry.address}/left:1")
    until(lambda: controller.job(job).state is State.PENDING)
    controller.close()
    lab.run(f"scancel --user={lab.user}")
    until(lambda: not lab.run("squeue --noheader").stdout)
    assert site.ask("cache", "prune")["removed"] == []
    age(lab, site.entries()[0] / "refs", 8)
    with lab.shim("squeue", "exit 1"):
        assert site.ask("cache", "prune")["removed"] == []
    assert names(site.ask("cache", "prune")["removed"]) == [f"{registry.address}/left:1"]
    assert site.ask("gc", "--older-than", "0")["removed"] == []


@pytest.mark.slow
def test_an_entry_over_the_limit_goes_when_its_job_has_ended(site, registry):
    registry.push("large:1", "large")
    assert "large" in site.run(
        site.controller(max_size=1), "cat /marker", image=f"{registry.address}/large:1"
    )
    until(lambda: not site.entries())


def test_gc_removes_old_workspaces_beside_a_running_controller(site, lab):
    controller = site.controller()
    old, recent = site.workspace({"input": b"still here"}), site.workspace()
    site.run(controller, "exit 1", old, state=State.FAILED)
    (folder,) = site.private.glob("workspaces/*")
    age(lab, folder, 20)
    site.run(controller, "true", recent)

    assert names(site.ask("gc", "--dry-run")["removed"]) == [str(old)]
    assert site.ask("gc", "--older-than", "21d")["removed"] == []
    assert len(list(folder.glob("jobs/*/fetched"))) == 1
    assert "Removed 1 item" in site.invoke("gc").output
    assert not folder.exists() and len(list(site.private.glob("workspaces/*"))) == 1
    assert "still here" in site.run(controller, f"cat {old}/input", old)

    assert len(site.ask("gc", "--older-than", "0")["removed"]) == 3
    assert "still here" in site.run(controller, f"cat {old}/input", old)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["gc"], "No backend in the config keeps files"),
        (["gc", "--older-than", "-1"], "is not an age"),
        (["cache", "prune", "--max-size", "lots"], "is not a size"),
    ],
)
def test_mistakes_get_one_message(tmp_path, arguments, words):
    config = tmp_path / "config.yaml"
    config.write_text("backends: {here: {type: local}}")
    result = CliRunner().invoke(main, [*arguments, "--config", str(config)], catch_exceptions=False)
    assert result.exit_code and words in result.output
