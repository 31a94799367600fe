"""CWL on the Slurm lab."""

import json
import os

import pytest
from engines.cwl.documents import DOCKER, globbed, step, tool, workflow
from lab import machine
from runs.projects import EXAMPLES, IMAGE, wait_for


def test_the_example_gives_91_and_can_be_watched(cluster, lab):
    cluster.reana_yaml = EXAMPLES / "multistep-cwl/reana.yaml"
    said = cluster.says()
    assert f"Outputs:\n  {cluster.workspace}/outputs/total.txt" in said and "Warning" not in said
    assert cluster.outputs() == {"total.txt": "91\n"}
    wait_for(lambda: len(lab.completed_jobs()) == 8, "Slurm's records")
    assert "8 finished" in cluster.here("status").output
    cluster.here("logs", "square_3")
    cluster.here("report", "--output", cluster.root / "report.html")
    assert "square_5" in (cluster.root / "report.html").read_text()


def test_a_large_result_stays_on_the_cluster_and_a_program_finds_its_output_directory(cluster, lab):
    outputs = {"big": globbed("big.bin"), "word": globbed("word.bin", loadContents=True)}
    make = tool("head -c 3000000 /dev/urandom > big.bin; printf hello > word.bin", outputs)
    docker = {"DockerRequirement": DOCKER["DockerRequirement"] | {"dockerOutputDirectory": "/results"}}
    more = {
        "requirements": docker | {"InitialWorkDirRequirement": {"listing": ["$(inputs.big)"]}},
        "arguments": ["$(inputs.big.size)", "$(inputs.word.contents)"],
    }
    # The path is put together in the container, as by a program that has it built in.
    script = 'cd /res""ults && echo $1 $2 `wc -c < big.bin` > count.bin'
    count = tool(script, {"out": globbed("count.bin")}, more, big="File", word="File")
    steps = {"make": step(make), "count": step(count, big="make/big", word="make/word")}
    cluster.describe(workflow({}, "count/out", **steps))
    assert "Left on the cluster" in cluster.says("--leave", "*.bin")
    assert cluster.outputs() == {"count.bin": "3000000 hello 3000000\n"}
    assert cluster.ran() == []
    assert lab.relay.bytes_down < 1_000_000


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"isolation": "copy"}, {"isolation": "readonly"}, {"packing": {"allocations": 1}}, None]
)
def test_the_output_directory_is_mounted_however_a_step_starts(cluster, lab, settings, monkeypatch):
    monkeypatch.setenv("PATH", str(machine.apptainer_folder()), prepend=os.pathsep)
    local = {"type": "local", "runtime": "apptainer", "image_map": {IMAGE: str(lab.image)}}
    cluster.configure(only=lab.backend_config(**settings) if settings else local)
    docker = {"DockerRequirement": {"dockerPull": IMAGE, "dockerOutputDirectory": "/results"}}
    write = tool('echo $1 > /res""ults/x', {"out": globbed("x")}, {"requirements": docker}, x="int")
    cluster.describe(workflow({"xs": "int[]"}, "write/out", write=step(write, "x", x="xs")), xs=[1, 2])
    cluster.says()
    assert cluster.outputs() == {"x": "1\n", "x_2": "2\n"}


@pytest.mark.slow
def test_a_scatter_of_1000_goes_in_a_few_arrays(cluster, lab):
    scatter = step(tool("echo $1", x="int"), "x", x="xs")
    cluster.describe(workflow({"xs": "int[]"}, "item/out", item=scatter), xs=list(range(1000)))
    calls = lab.scratch / f"sbatch-{cluster.workspace.parent.name}"
    # Held, since running them would take this machine minutes.
    with lab.shim("sbatch", f'echo call >> {calls}; exec "$REAL" --begin=now+1hour "$@"'):
        process = cluster.start_run()
        queued = lambda: lab.run("squeue --noheader --array").stdout.count("\n")  # noqa: E731
        wait_for(lambda: process.poll() is not None or queued() == 1000, "1,000 jobs", 280)
        assert process.poll() is None, process.communicate()
        cluster.kill(process)
    assert 1 <= len(calls.read_text().split()) <= 5
    assert len(json.loads(cluster.here("status", "--json").stdout)["jobs"]) == 1000


@pytest.mark.slow
def test_jobs_may_each_leave_a_side_file(cluster):
    write = tool('echo $1 | tee fastp.json "$REANA_WORKSPACE/fastp.json"', None, {"hints": {}}, x="int")
    cluster.describe(workflow({"xs": "int[]"}, "write/out", write=step(write, "x", x="xs")), xs=[1, 2])
    assert "2 steps each wrote fastp.json" in cluster.says()
    assert sorted(cluster.outputs().values()) == ["1\n", "2\n"]
    kept = cluster.workspace.glob(".job-controller/*/kept/fastp.json")
    assert sorted(path.read_text() for path in [*kept, cluster.workspace / "fastp.json"]) == ["1\n", "2\n"]


@pytest.mark.slow
def test_a_node_that_cannot_take_the_network_away_says_so(cluster, lab):
    refusal = 'echo "ERROR  : Failed to create network namespace: No space left on device" >&2; exit 1'
    cluster.describe(tool("echo ran"))
    with lab.shim("apptainer", f'case "$*" in *" --net "*) {refusal} ;; esac; exec "$REAL" "$@"'):
        cluster.says()
    assert cluster.outputs() == {"out.stdout": "ran\n"}
    assert "The step keeps the network of" in cluster.here("logs", "main").output
