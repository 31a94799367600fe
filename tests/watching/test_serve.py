"""Following output, metrics and JSON logs, on a real server."""

import base64
import json
import re

import requests
from docs.pages import example
from prometheus_client.parser import text_string_to_metric_families
from runs.projects import IMAGE, LOCAL, until_exists


def test_watching_a_server(project, call):
    project.workspace.mkdir()
    config = {
        "state_dir": str(project.state_dir),
        "workspace_roots": [str(project.root)],
        "backends": {"local": LOCAL},
    }
    project.config.write_text(json.dumps(config))
    process = project.start("serve", "--port", 0, "--json-logs")
    server = re.search(r"http://\S+", json.loads(process.stderr.readline())["message"])[0]

    def submit(name, command):
        body = {
            "job_name": name,
            "workflow_uuid": "w",
            "workflow_workspace": str(project.workspace),
            "docker_img": IMAGE,
            "cmd": base64.b64encode(command.encode()).decode(),
        }
        return requests.post(f"{server}/jobs", json=body).json()["job_id"]

    # The two bytes of π are written apart.
    job_id = submit("pi", rf"printf 'a\xcf'; {until_exists(project.workspace / 'go')}; printf '\x80z'")
    defined = {}
    exec(example("serve.md", "def follow"), defined)
    pieces = filter(None, defined["follow"](server, job_id))
    assert next(pieces) == "a"
    (project.workspace / "go").touch()
    assert "".join(pieces) == "πz"
    entry = json.loads(process.stderr.readline())
    assert (entry["level"], entry["job_id"], entry["state"]) == ("info", job_id, "finished")

    for offset, status in (("-1", 400), ("x", 400), (None, 400), ("9" * 30, 400)):
        assert requests.get(f"{server}/jobs/{job_id}/output", {"offset": offset}).status_code == status
    assert requests.get(f"{server}/jobs/{job_id}/output?offset=99").json()["text"] == "aπz"
    assert requests.get(f"{server}/jobs/unknown/output?offset=0").status_code == 404

    submit("endless", until_exists("never"))
    assert "is stopped" in call("cancel", "endless").stdout
    samples = {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(requests.get(f"{server}/metrics").text)
        for sample in family.samples
    }
    jobs = [
        samples["job_controller_jobs", *sorted(["local", state])]
        for state in ("finished", "stopped", "running")
    ]
    assert jobs == [1, 1, 0]
    assert samples["job_controller_phase_seconds_bucket", "3600.0", "local", "run"] == 2
