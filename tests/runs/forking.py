"""Runs `job-controller` in a fork of a process that has imported it. Imports are most of a short command.

The fork has its own session, streams, folder, environment and umask, as a new interpreter would.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

COMMAND = [sys.executable, "-m", "job_controller"]
PRELOADED = ("job_controller_local", "job_controller_slurm", "job_controller.engines.yadage.workflow")
PATIENCE = 240


def _read_at_start(environment):
    prefixes = ("PYTHON", "LANG", "LC_", "LD_", "TZ")
    return {name: value for name, value in environment.items() if name.startswith(prefixes)}


_USUAL = _read_at_start(os.environ)


def run_command(arguments, cwd, env, stderr=subprocess.PIPE):
    """Like `subprocess.run` with captured text. `stderr` may also be `subprocess.STDOUT`."""
    command = [*COMMAND, *map(str, arguments)]
    if _read_at_start(env) != _USUAL:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": stderr}
        return subprocess.run(
            command, cwd=cwd, env=env, text=True, timeout=PATIENCE, start_new_session=True, **streams
        )
    request = json.dumps([command[len(COMMAND) :], str(cwd), dict(env), _umask()])
    readers, (news, out, err) = zip(os.pipe(), os.pipe(), os.pipe(), strict=True)
    socket.send_fds(_server(), [request.encode()], [news, out, out if stderr == subprocess.STDOUT else err])
    for writer in (news, out, err):
        os.close(writer)
    with (
        open(readers[0]) as news,
        open(readers[1]) as out,
        open(readers[2]) as err,
        ThreadPoolExecutor() as pool,
    ):
        pid = int(news.readline())
        reads = [pool.submit(stream.read) for stream in (news, out, err)]
        try:
            status, *texts = (read.result(PATIENCE) for read in reads)
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, int(status), *texts)


def _umask():
    """Reads it without setting it, which other threads would notice."""
    return int(Path("/proc/self/status").read_text().split("Umask:")[1].split()[0], 8)


@functools.cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    usual = {name: value for name, value in os.environ.items() if not _read_at_start({name: value})} | _USUAL
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=theirs, stdout=subprocess.PIPE, env=usual
        )
    atexit.register(process.communicate)
    atexit.register(ours.close)
    return ours


def _serve():
    commands = pkgutil.iter_modules(
        importlib.import_module("job_controller.cli").__path__, "job_controller.cli."
    )
    for name in (*PRELOADED, *(module.name for module in commands)):
        importlib.import_module(name)
    gc.freeze()
    requests = socket.socket(fileno=0)
    while True:
        request, streams, *_ = socket.recv_fds(requests, 1 << 20, 3)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not request:
            return
        if os.fork() == 0:
            _fork_and_report(json.loads(request), *streams)
        for stream in streams:
            os.close(stream)


def _fork_and_report(request, news, out, err):
    for number, stream in enumerate((os.open(os.devnull, os.O_RDONLY), out, err)):
        os.dup2(stream, number)
        os.close(stream)
    if (pid := os.fork()) == 0:
        os.close(news)
        os._exit(_run(*request))
    os.write(news, b"%d\n" % pid)
    os.write(news, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def _run(arguments, cwd, env, umask):
    os.setsid()
    os.chdir(cwd)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.argv[1:] = arguments
    status = 0
    try:
        runpy.run_module("job_controller", run_name="__main__")
    except SystemExit as leaving:
        status = leaving.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    # What the interpreter does at its exit, except for freeing every module.
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    return int(status)


if __name__ == "__main__":
    _serve()
