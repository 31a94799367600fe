from contextlib import closing

import pytest
from click.testing import CliRunner
from watching.away import kill_detached
from workflow.projects import Project

from job_controller.cli import main


@pytest.fixture
def project(tmp_path):
    with closing(Project(tmp_path)) as made:
        yield made
        kill_detached(made)


@pytest.fixture
def call(project):
    """Runs a command in this process, which is much quicker than `project.call`."""

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(
            main,
            list(map(str, arguments)),
            env={"JOB_CONTROLLER_CONFIG": str(project.config)},
            catch_exceptions=False,
        )
        assert result.exit_code == status, result.output
        return result

    return invoke
