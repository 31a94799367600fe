"""Writes small CWL documents, and runs the commands on them."""

import json

from click.testing import CliRunner
from runs.projects import IMAGE, Project

from job_controller.cli import main

DOCKER = {"DockerRequirement": {"dockerPull": IMAGE}}
FEATURES = {"ScatterFeatureRequirement": {}, "SubworkflowFeatureRequirement": {}}


def file(path, **more):
    return {"class": "File", "path": path, **more}


def globbed(pattern, kind="File", **binding):
    return {"type": kind, "outputBinding": {"glob": pattern, **binding}}


def tool(script, outputs=None, more=None, **inputs):
    """The inputs are the script's $1, $2 and so on. `more` are other fields of the tool."""
    entries = (kind if isinstance(kind, dict) else {"type": kind} for kind in inputs.values())
    return {
        "class": "CommandLineTool",
        "baseCommand": ["sh", "-c", script, "sh"],
        "inputs": {
            name: entry | {"inputBinding": {"position": position}}
            for position, (name, entry) in enumerate(zip(inputs, entries, strict=True), 1)
        },
        "outputs": {"out": "stdout"} if outputs is None else outputs,
        "hints": DOCKER,
        **(more or {}),
    }


def step(run, scatter=None, **sources):
    scattered = {"scatter": scatter} if scatter else {}
    return {"run": run, "in": sources, "out": list(run["outputs"]), **scattered}


def workflow(inputs, result, **steps):
    """`result` is the source of its one output."""
    outputs = {"out": {"type": "Any", "outputSource": result}}
    return {
        "class": "Workflow",
        "requirements": FEATURES,
        "inputs": inputs,
        "outputs": outputs,
        "steps": steps,
    }


class CwlProject(Project):
    def describe(self, document, version="v1.2", **parameters):
        self.add("main.cwl", json.dumps({"cwlVersion": version, **document}, indent=1))
        self.write({"type": "cwl", "file": "main.cwl"}, inputs={"parameters": parameters})

    def here(self, *arguments, status=0):
        """In this process, since cwltool takes seconds to start."""
        arguments = [*map(str, arguments), "--config", str(self.config)]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def says(self, *arguments, status=0):
        return self.here(
            "run", self.reana_yaml, "--workspace", self.workspace, *arguments, status=status
        ).output

    def ran(self, *arguments):
        """The steps that --resume runs."""
        lines = self.says("--resume", *arguments).splitlines()
        return sorted(line.split()[0] for line in lines if " runs: " in line)

    def outputs(self):
        folder = self.workspace / "outputs"
        return {
            str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()
        }
