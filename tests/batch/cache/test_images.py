import os

import pytest
from batch.cache.site import until
from lab import Registry

from job_controller.core.states import State

BLOBS = 2  # the lab's image has one layer and its config
MARKER = "echo marker=$(cat /marker)"
PASSWORD = "s3cret $(x) 'word'"
STALLED = """
[[ $1 != pull ]] || { echo $$ >>~/pulls; until [[ -e ~/go ]]; do sleep 0.1; done; }
exec "$REAL" "$@"
"""


@pytest.fixture
def stalled_pulls(lab):
    """The process ids of the pulls, which wait for a file `go` in the account's home."""
    pulls = lab.home / "pulls"
    with lab.shim("apptainer", STALLED):
        yield lambda: pulls.read_text().split() if pulls.exists() else []
        lab.run("rm -f ~/go ~/pulls")


def is_running(lab, process):
    return lab.run(f"kill -0 {process}", check=False).returncode == 0


def test_twenty_steps_from_three_controllers_pull_an_image_once(site, registry):
    digest = registry.push("tools/once", "once", workdir='/opt/a "b" <c>')
    name = f"{registry.address}/tools/once"
    spellings = [name, f"docker://{name}:latest", f"{name}@{digest}"]
    places = [(site.controller(), site.workspace(), spelling) for spelling in spellings]
    registry.reset_counts()
    jobs = [
        (c, site.submit(c, f"{MARKER}; pwd", workspace, image)) for c, workspace, image in (places * 7)[:20]
    ]
    for controller, job in jobs:
        assert 'marker=once\n/opt/a "b" <c>\n' in site.output(controller, job)
    assert registry.blob_downloads == BLOBS
    (entry,) = site.entries()
    assert digest.removeprefix("sha256:") in entry.name
    assert not os.listdir(entry / "refs") and not site.locks()


@pytest.mark.slow
def test_a_tag_is_checked_again_after_its_lifetime(site, caplog):
    trusting, checking = site.controller(), site.controller(tag_lifetime=0)
    with Registry() as registry:
        image = f"{registry.address}/tool:1"
        registry.push("tool:1", "first")
        assert "marker=first" in site.run(trusting, MARKER, image=image)
        registry.reset_counts()
        assert "marker=first" in site.run(checking, MARKER, image=image)
        assert "/manifests/1" in registry.log.read_text() and registry.blob_downloads == 0
        registry.push("tool:1", "second")
        assert "marker=first" in site.run(trusting, MARKER, image=image)
        assert "marker=second" in site.run(checking, MARKER, image=image)
    assert "marker=second" in site.run(checking, MARKER, image=image)
    assert "connection refused" in caplog.text


def test_a_silent_registry_stops_no_cached_image_and_a_refusal_does(site, lab, registry, caplog):
    registry.push("moody:1")
    site.backend["link_timeout"] = 4
    controller, image = site.controller(tag_lifetime=0), f"{registry.address}/moody:1"
    site.run(controller, image=image)
    with lab.shim("apptainer", '[[ $1 != --debug ]] || exec sleep 60; exec "$REAL" "$@"'):
        site.run(controller, image=image)
    assert "did not answer" in caplog.text
    with lab.shim("apptainer", 'exec "$REAL" "${@/moody:1/moody:withdrawn}"'):
        assert "manifest unknown" in site.run(controller, image=image, state=State.FAILED)


@pytest.mark.slow
def test_a_runtime_that_tells_no_digest_downloads_no_layer_twice(site, lab, registry):
    controller, image = site.controller(tag_lifetime=0), f"{registry.address}/quiet:1"
    with lab.shim("apptainer", '[[ $1 != --debug ]] || shift; exec "$REAL" "$@"'):
        for marker, downloads in (("first", BLOBS), ("first", 0), ("second", BLOBS)):
            registry.push("quiet:1", marker)
            registry.reset_counts()
            assert f"marker={marker}" in site.run(controller, MARKER, image=image)
            assert registry.blob_downloads == downloads
    assert sorted(entry["kind"] for entry in site.ask("cache", "ls")["entries"]) == [
        "image",
        "image",
        "layers",
    ]


def test_a_failed_pull_fails_the_step_with_the_registrys_words_and_is_not_remembered(site, registry):
    controller, image = site.controller(), f"{registry.address}/late:1"
    assert "manifest unknown" in site.run(controller, image=image, state=State.FAILED)
    assert "manifest unknown" in site.run(controller, image=f"{image}@sha256:{'0' * 64}", state=State.FAILED)
    assert not site.entries() and not site.locks()
    registry.push("late:1")
    site.run(controller, image=image)


def test_credentials_reach_their_own_registry_and_nothing_else(site, lab, registry, tmp_path, caplog):
    caplog.set_level("DEBUG")
    secret = tmp_path / "password"
    calls, processes = (lab.scratch / f"{name}-{tmp_path.name}" for name in ("calls", "processes"))
    spy = f"""cat /proc/[0-9]*/cmdline >>{processes} 2>/dev/null
        echo "$* user=$APPTAINER_DOCKER_USERNAME" >>{calls}
        exec "$REAL" "$@" """
    with Registry(auth=("reader", PASSWORD)) as private, lab.shim("apptainer", spy):
        private.push("tool:1", "private")
        registry.push("open:1", "open")
        image = f"{private.address}/tool:1"
        controller = site.controller(
            registries={private.address: {"username": "reader", "password_file": str(secret)}}
        )
        assert f"Cannot read {secret}" in site.run(controller, image=image, state=State.FAILED)
        secret.write_text("wrong\n")
        refusal = site.run(controller, image=image, state=State.FAILED)
        assert "authentication required" in refusal and "cache.registries" in refusal
        secret.write_text(f"{PASSWORD}\n")
        log = site.run(controller, f"{MARKER}; env", image=image)
        assert "marker=private" in log
        site.run(controller, image=f"{registry.address}/open:1")
    logins = [call.rpartition(" user=") for call in calls.read_text().splitlines()]
    for address, expected in ((private.address, "reader"), (registry.address, "")):
        assert {user for arguments, _, user in logins if f"docker://{address}/" in arguments} == {expected}
    assert f"docker://{image}".encode() in processes.read_bytes()
    files = [path for folder in (site.root, tmp_path) for path in folder.rglob("*") if path.is_file()]
    assert [path for path in (calls, processes, *files) if b"s3cret" in path.read_bytes()] == [secret]
    assert "s3cret" not in log + caplog.text


@pytest.mark.slow
def test_a_purged_or_damaged_image_is_pulled_again_and_a_touched_one_is_not(site, lab, registry):
    registry.push("frail:1", "frail")
    controller, image = site.controller(), f"{registry.address}/frail:1"
    site.run(controller, image=image)
    rot = "cp -p data old; chmod u+w data; echo rot 1<>data; touch -r old data"
    for harm, downloads in (("touch data; rmdir refs", 0), (rot, BLOBS), ("rm -f data", BLOBS)):
        lab.run(f"cd {site.entries()[0]}; {harm}")
        registry.reset_counts()
        assert "marker=frail" in site.run(controller, MARKER, image=image)
        assert registry.blob_downloads == downloads


@pytest.mark.slow
def test_a_slow_pull_outlives_its_lease_and_a_cut_link(site, lab, registry, stalled_pulls):
    registry.push("slow:1", "slow")
    controllers = [site.controller(lock_lease=3) for _ in range(2)]
    jobs = [site.submit(controller, image=f"{registry.address}/slow:1") for controller in controllers]
    until(stalled_pulls)
    lab.relay.cut()
    (beat,) = site.cache.glob("locks/image-*/*/beat")
    until(lambda: int(beat.read_text() or 0) > 8)
    lab.run("touch ~/go")
    for controller, job in zip(controllers, jobs, strict=True):
        site.output(controller, job)
    assert len(stalled_pulls()) == 1


@pytest.mark.slow
def test_a_pull_that_nobody_wants_any_more_ends_and_leaves_nothing(site, lab, registry, stalled_pulls):
    registry.push("orphan:1")
    earlier = set(lab.node_tmp.glob("pull-*"))  # of tests that killed a task
    controller = site.controller(lock_lease=1)
    site.submit(controller, image=f"{registry.address}/orphan:1")
    until(stalled_pulls)
    controller.close()
    until(lambda: not is_running(lab, stalled_pulls()[0]))
    until(lambda: not (site.locks() or os.listdir(site.cache / "work")))
    until(lambda: set(lab.node_tmp.glob("pull-*")) <= earlier)
    assert not site.entries()


def test_a_pull_that_is_killed_on_the_login_node_is_taken_over(site, lab, registry, stalled_pulls):
    registry.push("killed:1", "killed")
    controller = site.controller(lock_lease=2)
    job = site.submit(controller, MARKER, image=f"{registry.address}/killed:1")
    until(stalled_pulls)
    (pull,) = stalled_pulls()
    task = lab.run(f"cut -d ' ' -f 5 /proc/{pull}/stat").stdout.strip()
    supervisor = lab.run(f"cut -d ' ' -f 4 /proc/{task}/stat").stdout.strip()
    lab.run(f"kill -KILL -- {supervisor} -{task}; touch ~/go")
    assert "marker=killed" in site.output(controller, job)
    assert len(stalled_pulls()) == 2
    lab.run("rm -rf /tmp/pull-*")


@pytest.mark.slow
def test_a_pull_has_a_time_limit(site, lab, registry, stalled_pulls):
    digest = registry.push("endless:1")
    controller = site.controller(pull_timeout=1, lock_lease=3)
    log = site.run(controller, image=f"{registry.address}/endless@{digest}", state=State.FAILED)
    assert "cache.pull_timeout" in log
    until(lambda: not is_running(lab, stalled_pulls()[0]))


def test_a_job_pulls_where_only_compute_nodes_have_a_runtime(site, lab, tmp_path):
    (secret := tmp_path / "password").write_text(PASSWORD)
    with Registry(auth=("reader", PASSWORD)) as private, lab.hidden("apptainer", "singularity") as module:
        private.push("tool:1", "private", workdir="/opt/tool")
        site.backend["setup"] = f"[[ ! $SLURM_JOB_ID ]] || PATH={module}:$PATH"
        login = {"username": "reader", "password_file": str(secret)}
        controller, image = site.controller(registries={private.address: login}), f"{private.address}/tool"
        for _ in range(2):
            assert "marker=private\n/opt/tool\n" in site.run(controller, f"{MARKER}; pwd", image=f"{image}:1")
        assert private.blob_downloads == BLOBS
        assert "manifest unknown" in site.run(controller, image=f"{image}:2", state=State.FAILED)
    until(lambda: not list(site.cache.glob("work/*/job")))
