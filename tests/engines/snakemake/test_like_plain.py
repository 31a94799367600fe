"""Snakefiles whose meaning depends on more than the rule, held against plain Snakemake."""

import shutil

import pytest
from engines.snakemake.user import results_in


def assert_like_plain(project, *arguments):
    plain = shutil.copytree(project.folder, project.root / "plain")
    project.snakemake(*arguments, executor=("--cores", "2"), folder=plain)
    said = project.snakemake(*arguments)
    assert results_in(project.folder) == results_in(plain)
    return said


def test_a_rule_has_its_modules_globals_and_the_snakefiles_variables(project):
    project.environment |= {"DROPPED": "given", "SAME": "same"}
    project.add("tools/greet", "#!/bin/sh\necho hello\n")
    (project.folder / "tools/greet").chmod(0o755)
    project.add(
        "module.smk",
        'WORD = "inner"\nrule a:\n    output: "a"\n    shell: "echo {config[genome]} {WORD} > {output}"\n',
    )
    project.snakefile(
        """
        import os
        config["genome"], WORD = "main", "outer"
        os.environ["TZ"] = "Asia/Tokyo"
        os.environ["PATH"] = os.path.abspath("tools") + os.pathsep + os.environ["PATH"]
        os.environ.update(SAME="same")
        del os.environ["DROPPED"]
        module inner:
            snakefile: "module.smk"
            config: {"genome": "own"}
        use rule * from inner as inner_*
        rule all:
            default_target: True
            input: "a"
            output: "b"
            shell: "(greet; echo {config[genome]} {WORD} $TZ $SAME ${{DROPPED-gone}}) > {output}"
        """
    )
    assert_like_plain(project)
    assert project.made("a") + project.made("b") == "own inner\nhello\nmain outer Asia/Tokyo same gone\n"
    assert not any(
        b"Asia/Tokyo" in path.read_bytes() for path in project.state_dir.rglob("*") if path.is_file()
    )


@pytest.mark.slow
@pytest.mark.slow
def test_a_rule_runs_again_when_sdm_takes_its_container_away(project):
    project.snakefile('rule a:\n    output: "out"\n    container: "absent.sif"\n    shell: "touch out"\n')
    project.snakemake()
    project.snakemake("--sdm", "conda")
    assert "Nothing to be done" in project.snakemake("--sdm", "conda")
    assert [bool(job.spec.image) for job in project.jobs()] == [True, False]


def test_a_grouped_rule_may_depend_on_the_size_of_what_its_group_makes(project):
    project.snakefile(
        """
        rule second:
            input: "first"
            output: "second"
            group: "g"
            resources: size=lambda wildcards, input: input.size
            shell: "echo {resources.size} > {output}"
        rule first:
            output: "first"
            group: "g"
            cache: True
            shell: "echo four > {output}"
        """
    )
    project.environment["SNAKEMAKE_OUTPUT_CACHE"] = str(project.root)
    assert "no effect" in project.snakemake("--cache")
    assert project.made("second") == "5\n"


@pytest.mark.slow
def test_joined_groups_after_a_checkpoint_run_each_job_once(project):
    project.snakefile(
        """
        def parts(wildcards):
            folder = checkpoints.split.get().output[0]
            return expand("done/{n}", n=sorted(glob_wildcards(folder + "/{n,[0-9]}").n))
        rule all:
            input: parts
            output: "all"
            shell: "cat {input} > {output}"
        checkpoint split:
            output: directory("parts")
            shell: "mkdir {output}; touch {output}/{{1..4}}"
        rule middle:
            input: "parts/{n}"
            output: "middle/{n}"
            group: "batch"
            shell: "echo {wildcards.n} > {output}"
        rule done:
            input: "middle/{n}"
            output: "done/{n}"
            group: "batch"
            shell: "cp {input} {output}"
        """
    )
    project.snakemake("parts")
    project.snakemake("--group-components", "batch=2")
    assert project.made("all") == "1\n2\n3\n4\n"
    assert [name.split()[0] for name in project.names()] == ["all", "batch", "batch", "split"]
