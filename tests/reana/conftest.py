import contextlib
import functools
import uuid

import pytest
from lab.postgres import Postgres
from reana.libraries import run_script
from reana.pod import WORKFLOW, Pod, slurm_login


@pytest.fixture
def start_pod():
    with contextlib.ExitStack() as stack:
        yield lambda *given, **options: stack.enter_context(contextlib.closing(Pod(*given, **options)))


@pytest.fixture
def on_slurm(lab, workspace, start_pod):
    """Starts a pod whose `slurmcern` is the lab."""

    def start(variables=None, files=None, uwsgi=None, **settings):
        login, key = slurm_login(lab, **settings)
        return start_pod(workspace, login | (variables or {}), key | (files or {}), uwsgi=uwsgi)

    return start


@pytest.fixture
def on_host(tmp_path, start_pod):
    """Starts a pod whose backend `here` needs no cluster."""
    (tmp_path / "workspace").mkdir()
    config = "{default_backend: here, backends: {here: {type: local, runtime: none}}}"

    def start(variables=None, **options):
        variables = {"JOB_CONTROLLER_CONFIG_YAML": config} | (variables or {})
        return start_pod(tmp_path / "workspace", variables, **options)

    return start


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as started:
        yield started


@functools.cache
def _template(postgres, version):
    name = version.replace("-", "_")
    postgres.query("postgres", f"CREATE DATABASE {name}")
    run_script(version, "create_schema.py", WORKFLOW, REANA_SQLALCHEMY_DATABASE_URI=postgres.uri(name))
    return name


class Database:
    """A new one, with the tables that this version of reana-db makes."""

    def __init__(self, postgres, version):
        self._postgres, self._version, self._name = postgres, version, f"reana_{uuid.uuid4().hex}"
        self.variables = {"REANA_SQLALCHEMY_DATABASE_URI": postgres.uri(self._name)}
        postgres.query("postgres", f"CREATE DATABASE {self._name} TEMPLATE {_template(postgres, version)}")

    def query(self, statement):
        return self._postgres.query(self._name, statement)

    def statuses(self):
        return [row["status"] for row in self.query("SELECT status FROM __reana.job ORDER BY created")]

    def jobs_as_reana_reads_them(self):
        return run_script(self._version, "read_jobs.py", WORKFLOW, **self.variables)


@pytest.fixture
def database(postgres, request):
    return Database(postgres, getattr(request, "param", "pre-release"))
