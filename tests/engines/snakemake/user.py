"""Somebody with a Snakefile, who calls Snakemake itself or `job-controller run`."""

import os
import subprocess
import sys
import textwrap

from runs.forking import PLUGIN_PATH, start_module
from runs.projects import IMAGE, Project, wait_for

IN_BASH = f'container: "docker://{IMAGE}"\n'
OURS = ("--executor", "job-controller", "--jobs", "unlimited")


class SnakemakeProject(Project):
    def __init__(self, root):
        super().__init__(root)
        self.environment["XDG_CACHE_HOME"] = str(root / "cache")

    def snakefile(self, text, before="", **sections):
        self.add("Snakefile", before + textwrap.dedent(text))
        self.write({"type": "snakemake", "file": "Snakefile"}, **sections)

    def made(self, name):
        return (self.folder / name).read_text()

    def start_snakemake(self, *arguments, executor=OURS, folder=None):
        found = {"PYTHONPATH": PLUGIN_PATH, "JOB_CONTROLLER_CONFIG": str(self.config)}
        # A pipe would fill up while the test waits for something else.
        self._output = self.root / f"snakemake-{len(self._processes)}.out"
        with self._output.open("w") as output:
            process = start_module(
                [sys.executable, "-m", "snakemake", *executor, *map(str, arguments)],
                cwd=folder or self.folder,
                env=os.environ | found | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self._processes.append(process)
        return process

    def finish_snakemake(self, process, status=0):
        wait_for(lambda: process.poll() is not None, "Snakemake's end", 900)
        said = self._output.read_text()
        assert process.returncode == status and "Traceback" not in said, said
        return said

    def snakemake(self, *arguments, status=0, **settings):
        return self.finish_snakemake(self.start_snakemake(*arguments, **settings), status)

    def names(self):
        return sorted(name for name, _ in self.states())


def results_in(folder):
    """Without the notes of Snakemake and of the controller, and without timings."""
    return {
        str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_mode & 0o700)
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
        if path.relative_to(folder).parts[0] not in (".snakemake", ".job-controller", "benchmarks")
    }
