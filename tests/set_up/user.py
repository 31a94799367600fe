"""The command as a user runs it: in a pipe, or on a terminal where questions are answered."""

import json
import os
import select
import subprocess

from runs.forking import COMMAND, run_command

PATIENCE = 120


class User:
    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "config.yaml"

    def configure(self, top=None, **backends):
        config = {"state_dir": str(self.folder / "state"), "backends": backends, **(top or {})}
        self.config.write_text(json.dumps(config))

    def start(self, *arguments):
        return subprocess.Popen(
            self._command(arguments),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, *arguments, code=0):
        ran = run_command([*arguments, "--config", self.config], self.folder, os.environ, subprocess.STDOUT)
        assert ran.returncode == code and "Traceback" not in ran.stdout, ran.stdout
        return ran.stdout

    def doctor(self, *arguments, code=0):
        """The status and message of each check, as one text."""
        said = self.run("doctor", "--json", *arguments, code=code)
        assert said.startswith("{"), said
        report = json.loads(said)
        assert report["ok"] == (code == 0)
        return {item["check"]: f"{item['status']}: {item['message']}" for item in report["findings"]}

    def on_terminal(self, *arguments, answers, code=0):
        """`answers` are pairs of a prompt and what to type. The terminal is closed afterwards."""
        ours, theirs = os.openpty()
        command = ["setsid", "--ctty", "--wait", *self._command(arguments)]
        process = subprocess.Popen(command, cwd=self.folder, stdin=theirs, stdout=theirs, stderr=theirs)
        said, answered, waiting = "", 0, list(answers)
        try:
            for _ in range(PATIENCE * 20):
                has_ended = process.poll() is not None
                if select.select([ours], [], [], 0.05)[0]:
                    said += os.read(ours, 4096).decode()
                elif has_ended:
                    break
                if waiting and waiting[0][0] in said[answered:]:
                    answered = len(said)
                    os.write(ours, f"{waiting.pop(0)[1]}\n".encode())
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
        assert (process.wait(), waiting) == (code, []) and "Traceback" not in said, said
        return said

    def _command(self, arguments):
        return [*COMMAND, *map(str, arguments), "--config", str(self.config)]
