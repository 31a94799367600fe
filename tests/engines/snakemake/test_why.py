"""`why` for the plugin's jobs, which belong to no run."""

import pytest


@pytest.mark.slow
def test_why_knows_the_plugins_jobs(project):
    project.add("in", "1")
    project.snakefile('rule copy:\n  input: "in"\n  output: "out"\n  shell: "cp in out"\n')
    project.snakemake()
    first, *rest = project.call("why", project.folder / "out").stdout.splitlines()
    assert first.endswith("made by copy") and any(" in  sha256:6b86b273" in line for line in rest)
