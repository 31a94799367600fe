import contextlib

import pytest
from agent.node import Node
from lab import machine


@pytest.fixture(params=["3.6", pytest.param("newest", marks=pytest.mark.slow)])
def agent_python(request):
    return machine.cache_folder() / f"python-{request.param}/bin/python"


@pytest.fixture
def node(agent_python):
    with contextlib.closing(Node(agent_python)) as made:
        yield made
