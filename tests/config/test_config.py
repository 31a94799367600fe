import contextlib
from pathlib import Path
from typing import Literal

import pytest
from config.mutations import spoiled
from hypothesis import given, settings
from pydantic import BaseModel, Field

from job_controller.config.file import load_config, parse_config
from job_controller.config.yaml_models import build
from job_controller.config.yaml_reader import parse_yaml
from job_controller.errors import ControllerError


@pytest.fixture
def load(tmp_path):
    def write_and_load(text):
        (tmp_path / "config.yaml").write_text(text)
        return load_config(tmp_path / "config.yaml")

    return write_and_load


def test_letter_case_does_not_matter(load):
    config = load(
        "Default-Backend: HERE\nBACKENDS:\n  a: {type: local}\n  Here: {Type: Local, RUNTIME: None}\n"
    )
    assert config.default_backend == config.backend_name("") == config.backend_name("here") == "Here"
    assert (config.backends["Here"].type, config.backends["Here"].runtime) == ("local", "none")


def test_names_that_differ_only_in_case_must_be_exact(load):
    config = load("backends: {big: {type: local}, BIG: {type: local}}")
    assert config.backend_name("BIG") == "BIG"
    with pytest.raises(ControllerError, match="no backend 'Big'"):
        config.backend_name("Big")


def test_paths_resolve_from_the_config(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    config = load("state_dir: state\nworkspace_roots: [~/runs, /data]\n")
    assert config.state_dir == tmp_path / "state"
    assert config.workspace_roots == [Path("/home/someone/runs"), Path("/data")]


def test_a_backends_own_types_guide_the_reading():
    class Mount(BaseModel):
        source: Path
        mode: Literal["read-only", "writable"] = "writable"

    class Settings(BaseModel):
        partition: str | None = None
        account: str = ""
        key: Path | None = None
        tries: int = 1
        arrays: bool = True
        queue: str = "normal"
        mounts: tuple[Mount, ...] = ()
        tags: dict[str, str] = Field({})

    text = """
        partition: 010
        account: no
        key: keys/id
        tries: 010
        arrays: no
        queue:
        mounts: [{Source: ../data, mode: READ_ONLY}]
        tags: {20.10: 20.10}
    """
    assert build(Settings, parse_yaml(text.encode(), "c"), "it", Path("/etc/jc")) == Settings(
        partition="010",
        account="no",
        key=Path("/etc/jc/keys/id"),
        tries=10,
        arrays=False,
        mounts=(Mount(source=Path("/etc/data"), mode="read-only"),),
        tags={"20.10": "20.10"},
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nstate_dri: x", "line 2: .*'state_dri'.*Did you mean 'state_dir'"),
        ("backends:\n  a:\n    type: local\n    runtim: none", "line 4: .*Did you mean 'runtime'"),
        ("backends:\n  a:\n    type: local\n    runtime: dokcer", "line 4: .*Did you mean 'docker'"),
        ("backends:\n  a:\n    type: local\n    max_jobs: 0", "line 4: max_jobs cannot be '0'.*1"),
        ("backends:\n  a:\n    type: locl", "line 3: .*Did you mean 'local'"),
        ("backends:\n  a: {}", "line 2: .*no `type`.*local"),
        ("backends: [a]", "line 1: backends must be a mapping"),
        ("backends: {a: {type: local}}\ndefault_backend: b", "line 2: default_backend: .*Configured: a"),
        ("state_dir: a\nSTATE_DIR: b", "line 2: .*already on line 1"),
        ("just words", "line 1: the config must be a mapping"),
    ],
)
def test_mistakes_get_their_line_and_cure(load, text, message):
    with pytest.raises(ControllerError, match=f"config.yaml, {message}"):
        load(text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ControllerError, match=r"nowhere\.yaml: No such file"):
        load_config(tmp_path / "nowhere.yaml")


SOUND = {
    "state_dir": "state",
    "workspace_roots": ["/data"],
    "default_backend": "a",
    "backends": {"a": {"type": "local", "runtime": "none", "max_jobs": 2, "image_map": {"x": "y"}}},
}


@settings(max_examples=2 * settings().max_examples)
@given(spoiled(SOUND))
def test_any_config_is_read_or_refused_with_a_message(data):
    with contextlib.suppress(ControllerError):
        parse_config(data)
