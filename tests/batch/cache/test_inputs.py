import os
import signal
import stat
import subprocess
import sys

import pytest
from batch.cache.site import MAPPED_IMAGE, MIB, noise, sha256, until

from job_controller.core.states import State

SMALL = {"min_input_size": "1MiB"}
DATA = noise(2 * MIB)
CONTROLLER = """
import sys, time
from pathlib import Path
from job_controller.config.file import load_config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home
from job_controller.core.jobs import JobSpec
config, home, workspace, image = sys.argv[1:]
with Controller(load_config(Path(config)), Home(Path(home))) as controller:
    controller.submit(JobSpec(name="step", workspace=workspace, image=image, command="true"))
    time.sleep(120)
"""


def reads(site, controller, data=DATA, name="input"):
    """The bytes that go up for a step that sees this input in a new workspace."""
    before, workspace = site.lab.relay.bytes_up, site.workspace({name: data})
    assert sha256(data) in site.run(controller, f"sha256sum {workspace}/{name}", workspace)
    return site.lab.relay.bytes_up - before


def test_three_controllers_that_start_together_upload_an_input_once(site, lab):
    data = noise(96 * MIB)
    workspaces = [site.workspace({f"input-{number}": data}) for number in range(3)]
    controllers = [site.controller() for _ in workspaces]
    jobs = [site.submit(c, f"sha256sum {w}/input-*", w) for c, w in zip(controllers, workspaces, strict=True)]
    for controller, job in zip(controllers, jobs, strict=True):
        assert sha256(data) in site.output(controller, job)
    assert len(data) <= lab.relay.bytes_up <= 1.1 * len(data)
    assert not site.locks()

    assert reads(site, site.controller(), data, "another/name") < 0.01 * len(data)


def test_overlapping_sets_and_repeated_bytes_go_once(site, lab):
    a, b, c = (noise(4 * MIB, seed) for seed in range(3))
    odd = os.fsdecode(b"-a 'b'\n/*\xff")
    sets = [{"1": a, "2": b, odd: a}, {"1": b, "2": c}, {"1": c, "2": a, "3": c}]
    started = []
    for files in sets:
        controller, workspace = site.controller(**SMALL), site.workspace(files)
        command = f"find {workspace} -type f -size +2000k -exec sha256sum {{}} +"
        started.append((controller, site.submit(controller, command, workspace), list(files.values())))
    for controller, job, contents in started:
        log = site.output(controller, job)
        assert [log.count(sha256(data)) for data in (a, b, c)] == [contents.count(data) for data in (a, b, c)]
    assert lab.relay.bytes_up < 14 * MIB


@pytest.mark.parametrize("isolation", [pytest.param("overlay", marks=pytest.mark.slow), "copy"])
def test_what_a_step_does_to_a_cached_file_reaches_nobody_else(site, isolation):
    site.backend["isolation"] = isolation
    controller = site.controller(**SMALL)
    bystander, workspace = site.workspace({"input": DATA}), site.workspace(dict.fromkeys("abc", DATA))
    site.run(controller, "true", bystander)
    site.run(controller, f"cd {workspace}; echo x >>a; chmod 700 b; mv c d; echo x 1<>d", workspace)
    log = site.run(controller, f"cd {bystander}; sha256sum input; stat -c mode=%a input", bystander)
    assert sha256(DATA) in log and "mode=644" in log
    assert reads(site, controller) < MIB


def test_each_workspace_has_its_own_mode(site):
    controller = site.controller(**SMALL)
    first, second = site.workspace({"input": DATA}), site.workspace({"input": DATA})
    (second / "input").chmod(0o750)
    for workspace, mode in ((first, 644), (second, 750), (first, 644)):
        assert f"mode={mode}" in site.run(controller, f"stat -c mode=%a {workspace}/input", workspace)
    third = site.workspace({"input": DATA})
    site.run(controller, "true", third)
    (third / "input").chmod(0o600)
    for workspace, mode in ((third, 600), (first, 644)):
        assert f"mode={mode}" in site.run(controller, f"stat -c mode=%a {workspace}/input", workspace)


def test_an_input_that_is_written_again_with_the_same_bytes_is_not_sent(site, lab):
    controller, workspace = site.controller(**SMALL), site.workspace({"input": DATA})
    site.run(controller, "true", workspace)
    (workspace / "input").write_bytes(DATA)
    lab.relay.reset_counts()
    assert sha256(DATA) in site.run(controller, f"sha256sum {workspace}/input", workspace)
    assert lab.relay.bytes_up < MIB


def test_a_purged_or_damaged_input_is_sent_again(site):
    controller, data = site.controller(**SMALL), site.input_entry(DATA) / "data"
    reads(site, controller)
    data.unlink()
    assert reads(site, controller) > len(DATA)
    before = data.stat()
    with data.open("r+b") as file:
        file.write(b"rot")
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert reads(site, controller) > len(DATA)
    assert data.read_bytes() == DATA


@pytest.fixture
def slow_holder(site, lab):
    """A controller in a process of its own, in the middle of uploading DATA."""
    lab.relay.rate = 100_000
    config, workspace = site.config(**SMALL, lock_lease=2), site.workspace({"input": DATA})
    command = [sys.executable, "-c", CONTROLLER, config, site.folder / "holder", workspace, MAPPED_IMAGE]
    with subprocess.Popen(command) as process:
        try:
            until(site.locks)
            yield process
        finally:
            process.kill()


def test_another_controller_takes_over_from_a_killed_one(site, lab, slow_holder):
    slow_holder.send_signal(signal.SIGKILL)
    slow_holder.wait()
    lab.relay.clear_faults()
    assert site.locks() and not site.entries()
    reads(site, site.controller(**SMALL, lock_lease=2))
    assert (site.input_entry(DATA) / "data").read_bytes() == DATA


def test_a_step_that_waits_for_another_holder_can_be_cancelled(site, lab):
    controller = site.controller(**SMALL, lock_lease=3600)
    site.run(controller, "true", site.workspace({"other": noise(MIB, 1)}))
    lab.run(["mkdir", "-p", site.cache / "locks" / site.input_entry(DATA).name / "somebody"])
    workspace = site.workspace({"input": DATA})
    job = site.submit(controller, "true", workspace)
    until(lambda: len(list(site.private.glob("workspaces/*"))) == 2)
    controller.cancel([job])
    site.output(controller, job, State.STOPPED)
    assert not site.input_entry(DATA).exists()


def test_a_cache_that_cannot_be_used_fails_no_step(site, lab, caplog):
    lab.run(f"mkdir -p {site.private}; touch {site.cache}")
    reads(site, site.controller(**SMALL))
    assert "uploaded without the cache" in caplog.text


def test_the_cache_is_private_unless_a_group_shares_it(site, lab, registry):
    reads(site, site.controller(**SMALL))
    assert stat.S_IMODE(site.cache.stat().st_mode) == 0o700

    group = lab.run("id -gn").stdout.strip()
    sharing = site.controller(**SMALL, group=group)
    assert reads(site, sharing) > len(DATA) > MIB > reads(site, sharing)
    registry.push("shared:1")
    site.run(sharing, image=f"{registry.address}/shared:1")
    shared = site.root / f"cache-v1-{group}"
    folders = [shared, *shared.glob("*/"), *shared.glob("entries/*/"), *shared.glob("entries/*/refs")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in folders if path.is_dir()} == {0o2770}
    found = [data.stat() for data in shared.glob("entries/*/data")]
    assert [(stat.S_IMODE(data.st_mode), data.st_nlink) for data in found] == [(0o440, 1)] * 2

    refused = site.invoke("cache", "ls", group="no-such-group")
    assert refused.exit_code == 1 and "cache.group must be one of" in refused.output
