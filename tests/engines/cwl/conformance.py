"""Runs CWL's conformance tests on the Slurm lab: conformance.py SUITE [CWLTEST_ARGUMENT]...

`make test-cwl` starts it in a network namespace of its own, so that no test can reach another host.

cwltest calls `job-controller cwl` once for each test. Importing cwltool and reading its schemas would take
most of that time, so this process does both once, and forks for each call.
"""

import gc
import json
import multiprocessing
import os
import shlex
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import traceback
from contextlib import ExitStack
from pathlib import Path

from cwltool.process import get_schema
from lab import SlurmLab, machine
from lab.images import image_with_entrypoint
from ruamel.yaml import YAML

import job_controller.cli.cwl
import job_controller.engines.cwl.workflow
import job_controller_slurm  # noqa: F401

IMAGES = ("alpine:latest", "debian:stable-slim", "python:3-slim")
# As with the image bash:4.4, options with no command are for bash.
BASH_ENTRYPOINT = ("sh", "-c", 'case $1 in -*) exec bash "$@" ;; esac; exec "$@"', "entrypoint")
CALLER = """
import json, os, socket, sys
server = socket.socket(socket.AF_UNIX)
server.connect(sys.argv[1])
socket.send_fds(server, [json.dumps([os.getcwd(), sys.argv[2:]]).encode()], [1, 2])
sys.exit(int(server.recv(8) or 70))
"""


class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    pass


class Call(socketserver.BaseRequestHandler):
    def handle(self):
        message, streams, _, _ = socket.recv_fds(self.request, 1 << 16, 2)
        folder, arguments = json.loads(message)
        os.chdir(folder)
        for number, stream in enumerate(streams, 1):
            os.dup2(stream, number)
        try:
            job_controller.cli.main(["cwl", *arguments])
        except SystemExit as ending:
            code = ending.code or 0
        except Exception:
            traceback.print_exc()
            code = 70
        sys.stdout.flush()
        self.request.sendall(str(code).encode())


def write_config(lab):
    path = lab.write_config()
    config = json.loads(path.read_text())
    config["backends"]["slurm"]["image_map"] = dict.fromkeys(
        IMAGES, str(machine.cache_folder() / "cwl-image")
    )
    bash = image_with_entrypoint(lab.scratch / "bash-image", *BASH_ENTRYPOINT)
    config["backends"]["slurm"]["image_map"]["bash:4.4"] = str(bash)
    # Tools that name no image run on the node, and some expect Python there.
    programs = lab.scratch / "programs"
    install = f"mkdir {programs} && cd {programs} && tee python > python3 && chmod +x python python3"
    lab.run(install, input=f'#!/bin/sh\n{lab.python} "$@"\n')
    config["backends"]["slurm"]["setup"] = f"export PATH=$PATH:{programs}"
    path.write_text(json.dumps(config))
    return path


def without_network_tests(suite, copy):
    """Not by --exclude-tags: if their tools were removed from the suite, cwltest ends without a word."""
    index = shutil.copytree(suite, copy) / "conformance_tests.yaml"
    tests = YAML(typ="safe").load(index)
    kept = [test for test in tests if "networkaccess" not in test.get("tags", ())]
    index.write_text(json.dumps(kept, ensure_ascii=False))
    return copy


def serve(address):
    for version in ("v1.0", "v1.1", "v1.2"):
        get_schema(version)
    gc.freeze()
    server = Server(address, Call)
    process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
    process.start()
    return process


def main(suite, arguments):
    if not (suite / "conformance_tests.yaml").is_file():
        sys.exit(f"{suite} has no conformance_tests.yaml. Name the folder of cwl-v1.2 in CWL_SUITE.")
    if machine.run(["busybox", "ip", "route"]).stdout:
        sys.exit("This is not a network namespace of its own. Use `make test-cwl`.")
    machine.run(["busybox", "ip", "link", "set", "lo", "up"])
    # Slurm resolves names only on a machine that has an address besides 127.0.0.1.
    machine.run(["busybox", "ip", "address", "add", "127.0.0.2/8", "dev", "lo"])
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as held:
        # Before the lab, whose threads must not be forked.
        held.callback(serve(f"{scratch}/socket").terminate)
        lab = held.enter_context(SlurmLab())
        runner = Path(scratch, "runner")
        call = [sys.executable, "-IS", "-c", CALLER, f"{scratch}/socket", f"--config={write_config(lab)}"]
        runner.write_text(f'#!/bin/sh\nexec {shlex.join(call)} "$@"\n')
        runner.chmod(0o755)
        cwltest = [Path(sys.executable).with_name("cwltest"), "--test=conformance_tests.yaml"]
        cwltest += [f"--tool={runner}", *arguments]
        copy = without_network_tests(suite, Path(scratch, "suite"))
        return subprocess.run(cwltest, cwd=copy, env=os.environ | {"TMPDIR": scratch}).returncode


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
