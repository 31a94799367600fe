from contextlib import closing

import pytest
from workflow.projects import Project


@pytest.fixture
def project(tmp_path):
    with closing(Project(tmp_path)) as made:
        yield made
