from contextlib import closing

import pytest
from engines.cwl.documents import CwlProject


@pytest.fixture
def project(tmp_path):
    with closing(CwlProject(tmp_path)) as made:
        yield made


@pytest.fixture
def cluster(project, lab, workspace):
    project.configure(slurm=lab.backend_config())
    project.workspace = workspace / "run"
    return project
