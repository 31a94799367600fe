from contextlib import closing

import pytest
from runs.projects import Project
from watching.away import kill_detached


@pytest.fixture
def project(tmp_path):
    with closing(Project(tmp_path)) as made:
        yield made
        kill_detached(made)
