from contextlib import closing

import pytest
from engines.snakemake.user import SnakemakeProject
from runs.projects import LOCAL


@pytest.fixture
def project(tmp_path):
    with closing(SnakemakeProject(tmp_path)) as made:
        yield made


@pytest.fixture
def cluster(project, lab, workspace):
    """Its folders are where the Slurm lab cannot see them."""
    project.configure(slurm=lab.backend_config(), local=LOCAL)
    project.folder, project.workspace = workspace / "analysis", workspace / "run"
    project.folder.mkdir()
    project.reana_yaml = project.folder / "reana.yaml"
    return project
