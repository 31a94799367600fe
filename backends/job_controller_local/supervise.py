"""A program that runs one step, once, and records how it ended. It outlives the controller.

    supervise.py AGENT_PATH FOLDER LOG GRACE ENGINE CONTAINER COMMAND...

Its standard input is FOLDER/lock, already locked: the step counts as alive while that is open, so nobody has
to trust a process id. ENGINE is docker or podman, or empty. Its environment holds the command's variables
under the prefix COMMAND_, the step's secrets under SECRET_, and what to keep out of the log under MASKED_.
"""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# It starts without site-packages and `typing`, which is quicker.
# ruff: noqa: E402
sys.path.append(sys.argv[1])
sys.modules["typing"] = __import__("job_controller_agent.untyped").untyped

from typing import NoReturn

from job_controller_agent.files import records
from job_controller_agent.files.disks import write_file, write_whole
from job_controller_agent.files.log_writer import LogWriter
from job_controller_agent.files.masking import Masker
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.node.observer import Observer
from job_controller_agent.node.supervisor import KILL_SECONDS, Ending, Stop, supervise

FOLDER, LOG, GRACE, ENGINE, CONTAINER, *COMMAND = sys.argv[2:]


def main() -> NoReturn:
    """This process only stands by, to end the step if the one that supervises it is killed."""
    write_file(f"{FOLDER}/started", mode="xb")
    ending = supervise(run_step, Stop(), None, stdin=0, grace=int(GRACE) + KILL_SECONDS)
    os.write(2, os.fsencode(ending.errors))
    if ending.exit_code:
        clean_up()
    os._exit(0)  # the step counts as alive until now, so the interpreter is not taken apart first


def run_step() -> NoReturn:
    stop = Stop()
    control = os.open(f"{FOLDER}/control", os.O_RDWR)
    if is_cancelled():
        os._exit(1)
    descriptor = os.open(LOG, os.O_WRONLY | os.O_CREAT, 0o600)
    log, masker = LogWriter(descriptor, os.fstat(descriptor).st_size), Masker(variables(b"MASKED_").values())
    reader, writer = os.pipe()
    threading.Thread(target=send_secrets, args=(writer,), daemon=True).start()
    threading.Thread(target=await_cancel, args=(control,), daemon=True).start()
    with observing():
        ending = supervise(start, stop, lambda data: log.write(masker.feed(data)), reader, int(GRACE))
    used = os.times()
    clean_up()
    log.write(masker.finish())
    if not log.finish():
        write_file(f"{FOLDER}/log-cut")
    if ending.unkillable:
        os.write(2, os.fsencode(f"These processes cannot be killed: {' '.join(ending.unkillable)}."))
    # After a signal from elsewhere, as at a shutdown, even exit code 0 does not mean that the step is done.
    elif is_cancelled() or not stop.is_set:
        record(ending, used)
    os._exit(0)


@contextmanager
def observing() -> Iterator[None]:
    """Writes why it may have missed something, and then SIZE MTIME PATH for all that was opened."""
    if not os.path.exists(f"{FOLDER}/input/folders"):
        yield
        return
    with open(f"{FOLDER}/input/folders", "rb") as file:
        workspace, *folders = records.split(file.read())
    began = os.stat(f"{FOLDER}/started").st_ctime_ns
    observer = Observer(workspace, folders)
    yield
    observer.close()
    seen = [b"/ / " + folder for folder in observer.listed]
    for path in observer.opened:
        version = b"- -"
        with suppress(OSError):
            if (status := os.lstat(workspace + b"/" + path)).st_ctime_ns < began:
                version = b"%d %d" % (status.st_size, status.st_mtime_ns)
        seen.append(version + b" " + path)
    # A container in a virtual machine, or behind a daemon, may reach the files without an event here.
    gap = observer.gap or ("" if seen or not ENGINE else "its container engine shows no reads")
    with suppress(OSError):
        write_whole(f"{FOLDER}/observed", records.joined([gap.encode(), *seen]))


def start() -> NoReturn:
    os.dup2(1, 2)
    os.execvpe(COMMAND[0], COMMAND, variables(b"COMMAND_"))


def send_secrets(pipe: int) -> None:
    """step.sh reads the secrets from its standard input, so they are in no file and on no command line."""
    with suppress(OSError), open(pipe, "wb") as file:
        file.writelines(b"%b=%b\0" % secret for secret in variables(b"SECRET_").items())


def await_cancel(control: int) -> None:
    os.read(control, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def is_cancelled() -> bool:
    return os.path.exists(f"{FOLDER}/cancelled")


def variables(prefix: bytes) -> dict[bytes, bytes]:
    return {
        name.removeprefix(prefix): value for name, value in os.environb.items() if name.startswith(prefix)
    }


def clean_up() -> None:
    if ENGINE:  # its container outlives its client
        import subprocess

        removal = [ENGINE, "rm", "--force", CONTAINER]
        subprocess.run(removal, env=variables(b"COMMAND_"), input=b"", capture_output=True)
    remove_tree(f"{FOLDER}/input")


def record(ending: Ending, used: os.times_result) -> None:
    if not ENGINE:  # its containers are not our children
        times = " ".join(f"0m{seconds:.3f}s" for seconds in used[:4])  # as bash's `times` gives them
        write_file(f"{FOLDER}/times", times)
        if ending.peak_kib:
            write_file(f"{FOLDER}/peaks", str(ending.peak_kib))
    if ending.note:
        write_file(f"{FOLDER}/left-running", ending.note)
    write_whole(f"{FOLDER}/exit", str(ending.exit_code))


if __name__ == "__main__":
    main()
