"""What a tool finds in its container. The right answer is that of `cwltool --singularity`."""

import json
import os
import socket
import sys
import tempfile
from pathlib import Path

import pytest
from engines.cwl.documents import globbed, step, tool
from lab import machine
from lab.images import cached_images, image_with_entrypoint

AWKWARD = 'it\'s "a" $HOME; `b` #1'
ASK = 'can() { if (eval "$2") 2>/dev/null; then echo "can $1"; else echo "cannot $1"; fi; }\n'
SURROUNDINGS = """
[ "$HOME" = "$PWD" ] && [ "$HOME" = "$1" ] && [ "$TMPDIR" = "$2" ] && echo "HOME and TMPDIR are runtime's"
echo "$IMAGE_VARIABLE, $OWN, ${OF_THE_USER-unset}, $PATH"
echo "input: $(cat), TMPDIR: $(ls -A "$TMPDIR" | grep -v ^tmp), here: $(ls -A)"
can "write in TMPDIR and /tmp" 'touch "$TMPDIR/a" /tmp/b'
can "write in the image" 'touch /bin/a'
can "change an input" "echo more >> $3"
can "remove an input" "rm $3"
can "write beside an input" "touch $3.index"
can "write in an input folder" "touch $4/new"
stat -c '%n %a' literal
tar cf - data | tar tf -
cat "$3"
"""
NETWORK = """
can connect "bash -c ': </dev/tcp/127.0.0.1/$1'"
can "use loopback" "ip link show lo | grep -q LOOPBACK,UP"
"""


def document(entering):
    def needing(**requirements):
        return {"requirements": requirements}

    literal = {"entryname": "literal", "entry": "text"}
    around = needing(
        EnvVarRequirement={"envDef": {"OWN": AWKWARD, "HOME": "/elsewhere"}},
        InitialWorkDirRequirement={"listing": ["$(inputs.staged)", literal]},
    ) | {"arguments": ["$(runtime.outdir)", "$(runtime.tmpdir)"]}
    entered = needing(DockerRequirement={"dockerPull": str(entering)})
    staging = needing(InitialWorkDirRequirement={"listing": ["$(inputs.data)"]})
    in_place = needing(
        InplaceUpdateRequirement={"inplaceUpdate": True},
        InitialWorkDirRequirement={"listing": [{"entry": "$(inputs.made)", "writable": True}]},
    )
    network = ASK + NETWORK
    received = tool(
        'test -L "$2" && echo link; find "$2" -type f | wc -l; echo "$1"; cat "$3"',
        more={"arguments": ["$(inputs.made.checksum)"]},
        data="Directory",
        made="File",
    )
    steps = {
        "around": step(
            tool(ASK + SURROUNDINGS, None, around, file="File", folder="Directory", staged="Directory"),
            file="file",
            folder="other",
            staged="data",
        ),
        "offline": step(tool(network, port="int"), port="port"),
        "online": step(
            tool(network, None, needing(NetworkAccess={"networkAccess": True}), port="int"), port="port"
        ),
        "entered": step(tool("", None, entered | {"baseCommand": ["-c", AWKWARD, ""]})),
        "no_command": step(tool("", None, entered | {"baseCommand": []})),
        "hand_on": step(
            tool(
                "echo 1 > made",
                {"folder": globbed("data", "Directory"), "made": globbed("made")},
                staging,
                data="Directory",
            ),
            data="data",
        ),
        "update": step(
            tool("echo 2 >> made", {"longer": globbed("made")}, in_place, made="File"), made="hand_on/made"
        ),
        "received": step(received, data="hand_on/folder", made="update/longer"),
    }
    shown = [name for name, each in steps.items() if "out" in each["out"]]
    for name, each in steps.items():
        del each["run"]["hints"]
        each["run"] |= {"stdout": f"{name}.txt"} if name in shown else {}
    return {
        "cwlVersion": "v1.2",
        "class": "Workflow",
        "requirements": {"DockerRequirement": {"dockerPull": str(cached_images()[0])}},
        "inputs": {"file": "File", "data": "Directory", "other": "Directory", "port": "int"},
        "outputs": {f"of_{name}": {"type": "File", "outputSource": f"{name}/out"} for name in shown},
        "steps": steps,
    }


def texts_in(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def case():
    """The arguments for a runner, and cwltool's outputs. The lab sees the images at their own paths."""
    with (
        tempfile.TemporaryDirectory(dir=machine.cache_folder()) as name,
        socket.create_server(("127.0.0.1", 0)) as server,
    ):
        folder = Path(name)
        folder.chmod(0o755)
        entering = image_with_entrypoint(folder / "image", "printf", "<%s>")
        job = {"port": server.getsockname()[1], "file": {"class": "File", "path": "other/a.txt"}}
        for each in ("data", "other"):
            (folder / each).mkdir()
            (folder / each / "a.txt").write_text("a\n")
            job[each] = {"class": "Directory", "path": each}
        (folder / "job.json").write_text(json.dumps(job))
        (folder / "main.cwl").write_text(json.dumps(document(entering)))
        arguments = [folder / "main.cwl", folder / "job.json"]
        path = f"{machine.apptainer_folder()}:{machine.SYSTEM_PATH}"
        cwltool = [sys.executable, "-m", "cwltool", "--singularity", "--disable-pull", "--outdir=plain"]
        machine.run([*cwltool, *arguments], cwd=folder, env=os.environ | {"PATH": path, "OF_THE_USER": "1"})
        yield arguments, texts_in(folder / "plain")


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{}, {"packing": {"allocations": 1}}, {"isolation": "overlay"}, None],
    ids=["slurm", "packed", "overlay", "local"],
)
def test_a_tool_finds_what_it_finds_under_cwltool(cluster, lab, case, settings, monkeypatch):
    arguments, expected = case
    assert "cannot connect" in expected["offline.txt"] and "can connect" in expected["online.txt"]
    assert expected["entered.txt"] == f"<-c><{AWKWARD}><>"
    monkeypatch.setenv("PATH", str(machine.apptainer_folder()), prepend=os.pathsep)
    monkeypatch.setenv("OF_THE_USER", "1")
    local = {"type": "local", "runtime": "apptainer"}
    cluster.configure(only=local if settings is None else lab.backend_config(**settings))
    cluster.here("cwl", "--workspace", cluster.workspace, "--outdir", cluster.root / "ours", *arguments)
    assert texts_in(cluster.root / "ours") == expected
