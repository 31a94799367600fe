"""What needs no cluster: names, settings, and the choice of what goes."""

import pytest

from job_controller.config.file import parse_config
from job_controller.config.images import parse_reference
from job_controller.errors import ControllerError
from job_controller_agent.login.cache import CacheEntry, Use
from job_controller_batch.scheduler import Listing, Phase, QueueEntry
from job_controller_batch.staging.cache.pruning import Queue, is_live, surplus
from job_controller_batch.staging.cache.pulls import registry_words
from job_controller_batch.staging.cache.settings import CacheSettings

DIGEST = "sha256:" + "ab" * 32


def settings(**cache):
    config = parse_config({"backends": {"slurm": {"type": "slurm", "host": "cluster", "cache": cache}}})
    return config.backends["slurm"].cache


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("ubuntu", "docker.io/library/ubuntu:latest"),
        ("docker://ubuntu:20.10", "docker.io/library/ubuntu:20.10"),
        ("index.docker.io/ubuntu", "docker.io/library/ubuntu:latest"),
        ("team/tool__x:V1", "docker.io/team/tool__x:V1"),
        ("localhost/tool", "localhost/tool:latest"),
        ("localhost:5000", "docker.io/library/localhost:5000"),
        ("Registry.Example:5000/a/b/c", "registry.example:5000/a/b/c:latest"),
        ("[::1]:5000/tool:1", "[::1]:5000/tool:1"),
        (f"ubuntu:20.10@{DIGEST}", f"docker.io/library/ubuntu@{DIGEST}"),
    ],
)
def test_names_are_read_as_docker_reads_them(typed, meant):
    assert str(parse_reference(typed)) == meant


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "Ubuntu",
        "-x",
        "a b",
        "a:",
        "a//b",
        "../a",
        "a:1\n#SBATCH",
        "$(id)",
        "a@sha256:12",
        "oras://a/b",
        "a" * 999,
    ],
)
def test_bad_names_are_refused(typed):
    with pytest.raises(ControllerError, match="is not the name of an image"):
        parse_reference(typed)


def test_sizes_take_units():
    typed = settings(max_size="2 GB", min_input_size="1MiB")
    assert (typed.max_size, typed.min_input_size) == (2 * 10**9, 1 << 20)


@pytest.mark.parametrize(
    ("cache", "words"),
    [
        ({"max_size": "much"}, "max_size"),
        ({"max_sise": 1}, "max_size"),
        ({"group": "../x"}, "group"),
        ({"registries": {"https://a.example": {"username": "me", "password_variable": "P"}}}, "host:port"),
        ({"registries": {"a.example": {"username": "me"}}}, "password_file or password_variable"),
    ],
)
def test_bad_settings_are_named(cache, words):
    with pytest.raises(ControllerError, match=words):
        settings(**cache)


def test_a_login_is_for_its_own_registry_only(monkeypatch):
    typed = settings(registries={"Index.Docker.io": {"username": "me", "password_variable": "HUB_TOKEN"}})
    with pytest.raises(ControllerError, match="no password in the variable HUB_TOKEN"):
        typed.login("docker.io")
    monkeypatch.setenv("HUB_TOKEN", " a b \n")
    assert typed.login(parse_reference("ubuntu").registry) == ("me", " a b ")
    assert typed.login("docker.io:5000") == ("", "")


def test_the_words_of_a_failed_pull_hold_no_password():
    assert registry_words("INFO: Starting\nFATAL:  bad hunter2.\n\nexit code 255\n", "hunter2") == "bad ***"
    assert registry_words("INFO: Starting\nexit code 137\n", "") == "exit code 137"


OLD = 8 * 86400
PHASES = {"queued": Phase.WAITING, "ended": Phase.ENDED}
ENTRIES = [QueueEntry(token=token, phase=PHASES[token], state="") for token in PHASES]
JOBS = Listing(ENTRIES, ["? garbled ?"], set(PHASES.values()))
QUEUE, PRIVATE_QUEUE = Queue("me", JOBS, {"me", "them"}), Queue("me", JOBS, None)


@pytest.mark.parametrize(
    ("use", "queue", "live"),
    [
        (Use("job", 1, 5, "me", ["gone"]), QUEUE, True),
        (Use("job", 1, OLD, "me", ["queued"]), QUEUE, True),
        (Use("job", 1, OLD, "me", ["gone"]), QUEUE, False),
        (Use("job", 1, OLD, "me", ["ended"]), QUEUE, False),
        (Use("job", 1, OLD, "me", ["garbled"]), QUEUE, True),
        (Use("job", 1, OLD, "me", ["cut"]), Queue("me", Listing([], ["7 short step.c me PD"]), None), True),
        (Use("job", 1, OLD, "me", [""]), QUEUE, False),
        (Use("job", 1, OLD, "me", ["gone"]), None, True),
        (Use("job", 1, OLD, "them", [""]), QUEUE, True),
        (Use("job", 1, OLD, "idle", [""]), QUEUE, False),
        (Use("job", 1, OLD, "hidden", [""]), PRIVATE_QUEUE, True),
        (Use("job", 1, OLD, "me", ["gone"]), PRIVATE_QUEUE, False),
        (Use("fetched", 1, 5, "me"), None, False),
        (Use("pull-1", 1, 5, "me"), None, True),
        (Use("pull-1", 1, 500, "me"), None, False),
    ],
)
def test_when_a_reference_is_live(use, queue, live):
    assert is_live(use, CacheSettings(), queue) is live


def test_the_oldest_entries_that_are_not_in_use_go():
    sizes = {"busy": 10, "old": 10, "newer": 10, "purged": 0, "new": 10}
    entries = [CacheEntry(name, size, 0, "", ()) for name, size in sizes.items()]
    assert [entry.name for entry in surplus(entries, {"busy"}, 30)] == ["old", "purged"]
    assert [entry.name for entry in surplus(entries, {"busy"}, 29)] == ["old", "newer", "purged"]
