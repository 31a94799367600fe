import pytest
from conformance.harness import Harness, Target
from htcondor_backend.pool import MODES, settings_of


@pytest.fixture(params=MODES)
def harness(request, lab, workspace, tmp_path, monkeypatch):
    settings = lab.backend_config(**settings_of(lab, request.param))
    # Only a container of our own has /etc/reana/secrets.
    target = Target(settings, workspace, containers=request.param != "pool")
    with Harness(target, tmp_path / "state", monkeypatch) as made:
        yield made
