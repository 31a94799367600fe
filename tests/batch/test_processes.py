"""A step's output, its processes and our own files, in every way that a step can run on a cluster."""

import contextlib
import uuid

import pytest
from batch.bench import GATE, processes_with, tree_of
from conformance.stragglers import REOPENING, REOPENING_LOG, stragglers

PACKED = {"packing": {"allocations": 1, "steps_at_once": 3}}
WAYS = {
    "overlay": {"isolation": "overlay"},
    "readonly": {"isolation": "readonly"},
    "copy": {"isolation": "copy"},
    "none": {"container": "none"},
    "project": {"isolation": "overlay"},
}
QUICK = ("copy-packed", "none-alone")
MATRIX = [
    pytest.param(way, packed, id=name, marks=[] if name in QUICK else [pytest.mark.slow])
    for way in WAYS
    for packed in (False, True)
    if (name := f"{way}-{'packed' if packed else 'alone'}")
]
LATE_WRITER = "exec > >(sleep 0.1; cat > late); echo 2"
WRITE_OURS = """for place in /.job-controller /.job-controller/*/; do
    ! touch "$place/new" 2>/dev/null || echo "can write in $place"
done; ! { echo >> "$0" || chmod 777 "$0"; } 2>/dev/null || echo "can change the command"
"""


@pytest.mark.slow_except("copy-packed")
@pytest.mark.parametrize(("way", "packed"), MATRIX)
def test_a_step_keeps_its_log_and_leaves_no_process(slurm, lab, workspace, way, packed):
    settings = WAYS[way] | (PACKED if packed else {})
    if way == "project":
        project = lab.scratch / f"project-{uuid.uuid4().hex}"
        lab.run(f"mkdir {project} && chgrp {lab.project_gid or lab.gid} {project} && chmod 2770 {project}")
        settings["remote_root"] = str(project / "root")
    bench = slurm(sync_timeout=10, **settings)
    words = {name: uuid.uuid4().hex for name in ("ends", "cancelled", "sibling")}
    commands = {
        "ends": f"{REOPENING}; {':' if way == 'none' else WRITE_OURS}\necho 1 > r; {LATE_WRITER}",
        "cancelled": "echo up; sleep 600",
        "sibling": f"echo up; {GATE}; kill -0 $(cat *.pid)",
    }
    specs = [
        bench.spec(f"cd {name}; {stragglers(words[name])}; {command}", workdir=name)
        for name, command in commands.items()
    ]
    with contextlib.ExitStack() as site:
        if not packed:
            # On a busy machine, the lab's own is too short to end so many processes.
            site.enter_context(lab.slurm_settings({"KillWait": "8"}))
        if way == "none":
            site.enter_context(lab.refusing())
        ends, cancelled, sibling = (job.id for job in bench.controller.submit_all(specs))
        bench.until(lambda: "up" in bench.log(cancelled) and "up" in bench.log(sibling))
        output, *notes = bench.wait(ends).split("[job-controller] ")
        assert output == REOPENING_LOG
        assert "left processes running" in notes[-1] and len(notes) == 1 + (way == "none"), notes
        assert not processes_with(words["ends"])
        assert (workspace / "ends/r").read_text() + (workspace / "ends/late").read_text() == "1\n2\n"

        bench.controller.cancel([cancelled])
        bench.wait(cancelled, "stopped")
        assert not processes_with(words["cancelled"])

        assert processes_with(words["sibling"])
        bench.open_gate(sibling)
        bench.wait(sibling)
    assert not processes_with(words["sibling"])
    assert bench.job(ends).details["packed"] == packed
    assert contents(bench.mirror) == contents(workspace)


def contents(root):
    return {path: content for path, (_, content) in tree_of(root).items()}
