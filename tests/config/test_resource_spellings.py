"""Resources as people write them, in the config and for a step."""

import pytest

from job_controller.config.file import load_config
from job_controller.core.jobs import JobSpec
from job_controller.errors import ControllerError
from job_controller_batch.resources import request_for


@pytest.fixture
def settings(tmp_path):
    def load(line=""):
        (tmp_path / "config.yaml").write_text(f"backends:\n  s:\n    type: slurm\n    host: h\n    {line}\n")
        return load_config(tmp_path / "config.yaml").backends["s"]

    return load


def options(settings, **fields):
    spec = JobSpec(name="fit", workspace="/w", image="i", command="", options=fields)
    return settings.scheduler.options(request_for(settings, spec).needs)


def test_kubernetes_amounts_mean_the_same_on_slurm(settings):
    asked = options(settings(), kubernetes_cpu_request=".5", kubernetes_memory_limit="5000k")
    assert asked == ["--cpus-per-task=1", "--mem=5M"]
    with pytest.raises(ControllerError, match=r"kubernetes_memory_limit: '512m' .* like 512Mi"):
        options(settings(), kubernetes_memory_limit="512m")


def test_a_bind_is_read_only_in_either_case(settings):
    assert settings("binds: [/Data:/In:RO]").binds == ("/Data:/In:ro",)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("binds: /a,/b", "each bind an item"),
        ("cpus-per-task: 2", "Did you mean 'cpus'"),
        ("rules: [{match: a, slurm_cpus: 2}]", "in an item of rules. Did you mean 'cpus'"),
        ("retries: 3", "keys among: after, tries, factor"),
        ("cpus: 2.5", "write a whole number"),
        ("packing: {longest_step: 5m}", "with no unit"),
        ("partition: [a, b]", "not a list"),
    ],
)
def test_a_mistake_gets_its_line_and_cure(settings, line, words):
    with pytest.raises(ControllerError, match=f"line 5: .*{words}"):
        settings(line)
