"""`envvars:` travel as secrets."""

from runs.test_secrets import files_with

SNAKEFILE = """
import os

os.environ["MADE_HERE"] = "made" + "-9c1e"

envvars: "KEY", "MADE_HERE"

rule measure:
    output: "out"
    params: copied=os.environ["KEY"]
    resources: secrets="OTHER,ANOTHER"
    shell: 'echo ${{#KEY}} ${{#MADE_HERE}} $OTHER $ANOTHER $(echo "{params.copied}" | tr -d -) > {output}'
"""


def test_values_reach_the_rule_and_no_record_of_ours(project):
    project.snakefile(SNAKEFILE)
    project.environment |= {"KEY": "it's hush-7f3a", "OTHER": "1", "ANOTHER": "2"}
    said = project.run().stdout + project.snakemake()
    assert project.result("out") == project.made("out") == "14 9 1 2 it's hush7f3a\n"
    assert "9c1e" not in said
    assert files_with("made-9c1e", project.root) == files_with("hush-7f3a", project.state_dir) == []
