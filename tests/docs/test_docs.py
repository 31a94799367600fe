"""The docs are held to the code."""

import os
import re
import shlex
import subprocess

import click
import pytest
from docs.pages import BLOCKS, PAGE_NAMED, PAGES, ROOT

from docs.reference import commands, models_in, reference
from job_controller.config.file import load_config
from job_controller.core.states import TRANSITIONS
from job_controller_kubernetes.settings import KubernetesSettings

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(language):
    return [pytest.param(block.text, id=block.page) for block in BLOCKS if block.language == language]


def test_the_reference_is_current():
    page = ROOT / "docs/reference/config-and-commands.md"
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(reference())
    assert page.read_text() == reference()


def test_the_state_diagram_is_the_transition_table():
    arrows = "".join(
        f"    {source} --> {target}: {event}\n" for (source, event), target in TRANSITIONS.items()
    )
    assert f"[*] --> accepted\n{arrows}```" in (ROOT / "docs/internals/architecture.md").read_text()


def test_each_key_of_kubernetes_is_on_its_page():
    def keys(model):
        for name, field in model.model_fields.items():
            yield name
            for inner in models_in(field.annotation):
                yield from keys(inner)

    text = PAGE_NAMED["kubernetes.md"].read_text()
    assert [key for key in keys(KubernetesSettings) if not re.search(rf"\b{key}\b", text)] == []


@pytest.mark.parametrize(
    "text", [b for b in blocks("yaml") if re.search("^backends:", b.values[0], re.MULTILINE)]
)
def test_each_config_example_loads(text, tmp_path):
    (tmp_path / "config.yaml").write_text(text)
    assert load_config(tmp_path / "config.yaml").backends


@pytest.mark.parametrize("text", [b for b in blocks("sh") if "job-controller " in b.values[0]])
def test_each_example_command_has_its_options(text):
    known = {context.info_name: command for command, context in commands()}
    for line in re.findall(
        r"^(job-controller [a-z].*?)(?: [&|>#].*)?$",
        text.replace("\\\n", ""),
        re.MULTILINE,
    ):
        words = shlex.split(line.partition(" -- ")[0])
        depth = 3 if " ".join(words[:3]) in known else 2
        command = known[" ".join(words[:depth])]
        flags = {
            flag
            for option in command.get_params(click.Context(command))
            for flag in (*option.opts, *option.secondary_opts)
        }
        assert {word.partition("=")[0] for word in words[depth:] if word.startswith("-")} <= flags, line


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_source_names_only_pages_that_exist():
    found = subprocess.check_output(["git", "grep", "-ohE", r"docs/[-a-z/]+\.md"], cwd=ROOT, text=True)
    assert [name for name in set(found.split()) if not (ROOT / name).exists()] == []


def test_the_readme_lists_each_page_and_no_two_share_a_name():
    readme = PAGE_NAMED["README.md"].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []
    assert len(PAGE_NAMED) == len(PAGES)


def test_the_map_of_the_code_names_real_paths():
    named = re.findall(r"`([\w/]+(?:/|\.py))`", PAGE_NAMED["architecture.md"].read_text())
    packages = [ROOT / "job_controller", *(ROOT / "backends").iterdir()]
    folders = [ROOT, *packages, *(folder for package in packages for folder in package.glob("*/"))]
    assert named and [name for name in named if not any((folder / name).exists() for folder in folders)] == []


def test_troubleshooting_quotes_real_messages():
    files = [
        path
        for top in ("job_controller", "job_controller_agent", "backends")
        for path in (ROOT / top).rglob("*.*")
    ]
    source = "\n".join(path.read_text() for path in files if path.suffix in (".py", ".sh"))
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/guides/troubleshooting.md").read_text(), re.MULTILINE)
    quoted = [message for row in rows for message in re.findall("`([^`]+)`", row)]
    assert quoted and [message for message in quoted if message not in source] == []
