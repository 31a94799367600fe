import pytest

from job_controller.config.conda import described_environment
from job_controller.errors import ControllerError


def test_an_environment_needs_a_shared_disk(condor, channel):
    conda = described_environment("a", {"channels": [channel.url], "dependencies": ["greet"]})
    with pytest.raises(ControllerError, match="Set shared_disk: true"):
        condor("carried").submit("greet", conda=conda)
    assert "greet 2.0" in condor("shared", setup=channel.setup).run("greet", conda=conda)
