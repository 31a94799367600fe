"""`continue_from` under `exec`, a Session and Snakemake, and results that were made in other surroundings."""

import pytest
from runs.projects import LOCAL

from job_controller import Session

TRAIN = "mkdir -p state; cat rate >> state/saved; cp state/saved seen; false\n"
RULE = """
    rule train:
        output: "model"
        resources: continue_from="state"
        shell: "bash train.sh {word}"
"""


@pytest.fixture
def tries(project):
    """Edits between tries, and what each try then has in its checkpoint."""

    def follow(attempt, folder, *, announces=True):
        project.add("train.sh", TRAIN)
        project.add("state/users", "not the step's")
        for rate, word, seen, words in [
            ("1", "a", "1", ""),
            (None, "a", "11", "continues from state/saved"),
            ("2", "a", "2", "starts clean, since rate changed"),
            (None, "b", "2", "starts clean, since its"),
        ]:
            if rate:
                project.add("rate", rate)
            said = attempt(word)
            assert (folder / "seen").read_text() == seen and (words in said or not announces), said
        kept = folder.glob(".job-controller/set-aside/**/saved")
        assert sorted(path.read_text() for path in kept) == ["11", "2"]
        assert (project.folder / "state/users").exists()

    return follow


@pytest.mark.slow
@pytest.mark.parametrize("place", ["project", pytest.param("cluster", marks=pytest.mark.lab)])
def test_exec(request, place, tries):
    project = request.getfixturevalue(place)
    project.root = project.folder
    command = ["exec", "--continue-from", "state", "bash", "train.sh"]
    tries(lambda word: project.call(*command, word, status=1).stderr, project.folder)


@pytest.mark.parametrize("reuse", [False, True])
def test_a_session(project, tries, capfd, reuse):
    def attempt(word):
        with Session(project.folder, config=project.config) as session:
            keys = {"name": "train", "options": {"continue_from": ["state"]}, "reuse": reuse}
            session.submit(f"bash train.sh {word}", image="", **keys).wait(check=False)
        return capfd.readouterr().err

    tries(attempt, project.folder, announces=not reuse)


@pytest.mark.slow
def test_the_plugin(project, tries):
    def attempt(word):
        project.snakefile(RULE.format(word=word))
        return project.snakemake(status=1)

    tries(attempt, project.folder)


@pytest.mark.slow
def test_snakemake_under_run(project, tries):
    def attempt(word, *flags):
        project.snakefile(RULE.format(word=word), inputs={"files": ["train.sh", "rate"]})
        return project.run(*["--resume"] * project.workspace.exists(), *flags, status=1).stdout

    tries(attempt, project.workspace)
    assert "starts clean, since --rerun names it" in attempt("b", "--rerun", "train")


@pytest.mark.slow
def test_the_plugin_does_not_keep_what_ran_without_its_image(project):
    project.snakefile('rule a:\n    output: "out"\n    container: "absent.sif"\n    shell: "touch out"\n')
    project.snakemake()
    assert "Nothing to be done" in project.snakemake()
    project.configure(local=LOCAL | {"runtime": "apptainer"})
    assert "it ran on the host, and now runs in its image" in project.snakemake(status=1)
