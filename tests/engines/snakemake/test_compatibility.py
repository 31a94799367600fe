"""What becomes of a release of Snakemake that has changed its insides."""

import re
import tomllib
from pathlib import Path

from runs.projects import CHECKOUT

import snakemake_executor_plugin_job_controller as plugin
from job_controller.engines import snakemake

PRIVATE = re.compile(r"(?<!\bself)\.(_[a-z]\w*)")


def test_private_members_are_used_in_one_module_which_checks_for_each():
    files = [path for package in (snakemake, plugin) for path in Path(package.__file__).parent.glob("*.py")]
    texts = {path: path.read_text() for path in files if PRIVATE.search(path.read_text())}
    assert [path.name for path in texts] == ["internals.py"]
    (text,) = texts.values()
    checked = set(re.findall(r"\w+", text.partition("RELIED_ON = {")[2].partition("}")[0]))
    assert set(PRIVATE.findall(text)) - checked == {"_getframe"}


def test_the_make_target_tests_the_ends_of_the_range():
    extras = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    oldest, bound = re.fullmatch(r"snakemake>=(.+),<(.+)", extras["snakemake"][0]).groups()
    makefile = (CHECKOUT / "Makefile").read_text()
    assert f"snakemake=={oldest}" in makefile and f"snakemake<{bound}," in makefile


def test_what_a_release_lacks_is_named_before_any_job(project):
    edit = "import snakemake.api, snakemake.jobs\ndel snakemake.jobs.Job._path_to_source_file\n"
    edit = f"import sys\nif any('engines.snakemake' in each for each in sys.orig_argv):\n    exec({edit!r})\n"
    project.environment["PYTHONPATH"] = str(project.add("edited/sitecustomize.py", edit).parent)
    project.snakefile('rule a:\n    output: "a"\n    shell: "touch a"\n')
    said = project.run(status=1).stderr
    assert re.search(r"lacks what job-controller relies on: Job._path_to_source_file\. Install", said), said
    assert not project.jobs()
