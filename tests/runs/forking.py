"""Runs `job-controller` or Snakemake in a fork of a process that has imported it. Imports cost the most.

The fork has its own session, streams, folder, environment and umask, as a new interpreter would.
"""

import atexit
import contextlib
import functools
import gc
import glob
import importlib
import json
import math
import os
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

from job_controller.core import registry

COMMAND = [sys.executable, "-m", "job_controller"]
PRELOADED = {
    "job_controller": ("job_controller.engines.serial", "job_controller.engines.yadage.workflow"),
    "snakemake": ("snakemake.cli", "snakemake_executor_plugin_job_controller.executor"),
}
BACKENDS = ("job_controller_local", "job_controller_slurm")
PATIENCE = 240


def _read_at_start(environment):
    prefixes = ("PYTHON", "LANG", "LC_", "LD_", "TZ")
    return {name: value for name, value in environment.items() if name.startswith(prefixes)}


# Snakemake finds no plugin that is installed with `pip install -e`.
PLUGIN_PATH = os.pathsep.join(
    filter(None, [str(Path(__file__).resolve().parents[2]), os.environ.get("PYTHONPATH")])
)
_USUAL = {
    "job_controller": _read_at_start(os.environ),
    "snakemake": _read_at_start(os.environ) | {"PYTHONPATH": PLUGIN_PATH},
}


class Forked(subprocess.Popen):
    """Takes a command that begins with `python -m`. It is the server's child, and has a session."""

    def __init__(self, command, cwd, env, **streams):
        self._cwd, self._env, self._reading = cwd, env, threading.Lock()
        super().__init__(command, text=True, **streams)

    def _execute_child(self, command, *others):
        pipes = others[9:15]
        _, _, module, *arguments = command
        request = json.dumps([module, arguments, str(self._cwd), dict(self._env), _umask()])
        self._news, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        streams = [own if each == -1 else each for own, each in enumerate((pipes[0], pipes[3], pipes[5]))]
        with theirs:
            socket.send_fds(_server(module), [request.encode()], [theirs.fileno(), *streams])
        self._close_pipe_fds(*pipes)
        self.pid = int(self._news.recv(100))

    def poll(self):
        with self._reading, contextlib.suppress(BlockingIOError):
            if self.returncode is None:
                self.returncode = int(self._news.recv(100, socket.MSG_DONTWAIT))
                self._news.close()
        return self.returncode

    def wait(self, timeout=None):
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.005)
        return self.returncode


def start_command(arguments, cwd, env, **streams):
    """Like `subprocess.Popen` with text, in a new session. By default the output goes to pipes."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    # The server's `sys.stdout` was set up for a pipe.
    is_plain = all(
        each in (subprocess.DEVNULL, subprocess.PIPE, subprocess.STDOUT) for each in streams.values()
    )
    command = [*COMMAND, *map(str, arguments)]
    return (start_module if is_plain else _start_afresh)(command, cwd, env, **streams)


def start_module(command, cwd, env, **streams):
    """`command` begins with `python -m`, and no stream is a terminal."""
    is_usual = _read_at_start(env) == _USUAL[command[2]]
    return (Forked if is_usual else _start_afresh)(command, cwd, env, **streams)


def _start_afresh(command, cwd, env, **streams):
    return subprocess.Popen(command, cwd=cwd, env=env, text=True, start_new_session=True, **streams)


def run_command(arguments, cwd, env, stderr=subprocess.PIPE):
    """Like `subprocess.run` with captured text. `stderr` may also be `subprocess.STDOUT`."""
    with start_command(arguments, cwd, env, stderr=stderr) as process:
        try:
            texts = process.communicate(timeout=PATIENCE)
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(process.args, process.returncode, texts[0], texts[1] or "")


def _umask():
    """Reads it without setting it, which other threads would notice."""
    return int(Path("/proc/self/status").read_text().split("Umask:")[1].split()[0], 8)


@functools.cache
def _server(module):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    usual = {name: value for name, value in os.environ.items() if not _read_at_start({name: value})}
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", __file__, module],
            stdin=theirs,
            stdout=subprocess.PIPE,
            env=usual | _USUAL[module],
        )
    atexit.register(process.communicate)
    atexit.register(ours.close)
    return ours


def _serve(module):
    gc.disable()
    commands = pkgutil.iter_modules(
        importlib.import_module("job_controller.cli").__path__, "job_controller.cli."
    )
    for name in (
        *PRELOADED[module],
        *BACKENDS,
        *(each.name for each in commands if module == "job_controller"),
    ):
        importlib.import_module(name)
    # Looking through all installed packages is half of a short run.
    registry.entry_points = functools.cache(registry.entry_points)
    for group in (registry.GROUP, "job_controller.engines"):
        registry.installed_in(group)
    gc.freeze()
    gc.enable()
    requests = socket.socket(fileno=0)
    while True:
        request, streams, *_ = socket.recv_fds(requests, 1 << 20, 4)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not request:
            return
        if os.fork() == 0:
            _fork_and_report(json.loads(request), *streams)
        for stream in streams:
            os.close(stream)


def _fork_and_report(request, news, *streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if (pid := os.fork()) == 0:
        os.setsid()
        os.write(news, b"%d" % os.getpid())  # only now is there a group of that id
        os.close(news)
        os._exit(_run(*request))
    os.closerange(0, 3)
    with contextlib.suppress(OSError):
        os.write(news, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def _run(module, arguments, cwd, env, umask):
    os.chdir(cwd)
    sys.path.insert(0, os.getcwd())  # as with `python -m`
    if glob.glob("*-info"):  # a package is installed here
        registry.entry_points.cache_clear()
    os.umask(umask)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.argv[1:] = arguments
    status = 0
    try:
        runpy.run_module(module, run_name="__main__")
    except SystemExit as leaving:
        status = leaving.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        traceback.print_exc()
        status = 1
    # What the interpreter does at its exit, except for freeing every module.
    threading._shutdown()
    atexit._run_exitfuncs()
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    return int(status)


if __name__ == "__main__":
    _serve(sys.argv[1])
