"""`PYTHONPATH=tests python -m lab` keeps a lab running, for trying things by hand."""

import contextlib
import signal
import sys

from lab import LabUnavailable, SlurmLab


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), SlurmLab() as lab:
        print(f"config:     {lab.write_config()}")
        print(f"workspaces: {lab.workspaces}")
        print(f"log in:     ssh -F {lab.ssh_config} {lab.host}")
        print("Ctrl-C stops the lab and removes all its files.", flush=True)
        signal.pause()


if __name__ == "__main__":
    try:
        main()
    except LabUnavailable as error:
        sys.exit(str(error))
