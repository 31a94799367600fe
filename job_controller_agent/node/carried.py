"""A job on a node that does not see remote_root. docs/internals/protocols.md follows it there and back.

It lays out a remote_root of one job, in the folder to which the scheduler has carried its inputs.
"""

import os
import sys
from contextlib import suppress
from typing import Iterable, List, Optional, Sequence

from job_controller_agent.files import pieces, records
from job_controller_agent.files.disks import matching, read_whole, touch, unlink, write_file
from job_controller_agent.files.programs import output_of
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.node import job
from job_controller_agent.node.changes import Changes, Listing, list_tree, size_of
from job_controller_agent.node.running import NO_RECEIPT, StepRun
from job_controller_agent.node.scheduler import HOST
from job_controller_agent.node.spec import RESULTS_MARKER
from job_controller_agent.node.step import Problem, Step
from job_controller_agent.node.view_copy import PrivateCopy

# The most that a stopped job sends through its output. An eviction looks the same, and waits for that.
MOST_STREAMED = 256 << 20


def main(arguments: List[str]) -> int:
    landing = arguments[1]
    # The scheduler would hold a job that leaves no such outputs, and hide why it failed.
    write_file(f"{landing}/results.tar")
    for folder in ("signals", "node/mirror"):
        os.makedirs(f"{landing}/{folder}", exist_ok=True)
    _unpack(landing, "step-*.tar", f"{landing}/node")
    own = {"workspace_folder": f"{landing}/node", "signals": f"{landing}/signals", "nodes": ""}
    fields = records.decode_fields(read_whole(f"{landing}/spec")) or {}
    write_file(f"{landing}/spec", records.encode_fields({**fields, **own}))
    return job.main(arguments, CarriedRun)


def _tar(landing: str, *words: str, names: Iterable[bytes] = (), stdout: Optional[int] = None) -> None:
    """An image may have another tar, or none."""
    program = f"{landing}/tools/bin/tar" if os.path.isdir(f"{landing}/tools") else "tar"
    variables = {name: value for name, value in os.environ.items() if name != "TAR_OPTIONS"}
    output_of(program, "--force-local", *words, stdin=records.joined(names), stdout=stdout, env=variables)


def _unpack(landing: str, pattern: str, folder: str) -> None:
    """The archive goes, to make room."""
    os.makedirs(folder, exist_ok=True)
    [archive] = matching(landing, pattern)
    options = ("--no-same-owner", "--delay-directory-restore", "--warning=no-timestamp")
    _tar(landing, "-xpf", archive, "-C", folder, *options)
    os.unlink(archive)


class CarriedCopy(PrivateCopy):
    def keep(self, changes: Changes) -> None:
        pass

    def _fill(self) -> Sequence[bytes]:
        _unpack(self.step.job.boot.folder, "view-*.tar", self.step.out)
        # The login node has listed there what it has left out.
        with suppress(FileNotFoundError):
            os.rename(f"{self.step.out}/.job-controller", f"{self.step.try_folder}/not-carried")
        self._absent[f"{self.step.try_folder}/not-carried"] = "which is not among its inputs. Add it to them."
        self.copy.listing = list_tree(os.fsencode(self.step.out))
        return list(self.copy.listing)


class CarriedRun(StepRun):
    echoes_log = True

    def __init__(self, step: Step) -> None:
        super().__init__(step)
        self.view = CarriedCopy(step)
        self._landing = step.job.boot.folder
        # A step with no container has this path in its command, if the usual one cannot be had.
        self._link = "" if step.job.has_container else step.job.spec.job_links + step.id

    def run(self, scratch_base: str, claimant: str = "") -> int:
        try:
            exit_code = super().run(scratch_base)
        finally:
            if self._link:
                unlink(self._link)
        try:
            self._send_results()
        except OSError as error:
            cure = "If its disk is full, ask for more."
            print(f"job-controller: the results cannot be packed on {HOST}: {error}. {cure}", file=sys.stderr)
            remove_tree(f"{self._landing}/signals")
            os.mkdir(f"{self._landing}/signals")
            write_file(f"{self._landing}/results.tar")
            with suppress(OSError):
                self._pack(f"{self._landing}/results.tar", ["log"], {})
            return NO_RECEIPT
        return exit_code

    def await_inputs(self) -> None:
        step = self.step
        if self._link:
            unlink(self._link)
            os.symlink(step.folder, self._link)
        for image in matching(self._landing, "image-*.sif"):
            step.spec = step.spec._replace(image=image)
        if matching(self._landing, "image-*.tar"):
            step.spec = step.spec._replace(image=f"{self._landing}/node/image")
            try:
                _unpack(self._landing, "image-*.tar", step.spec.image)
            except OSError as error:
                raise Problem(f"The image cannot be unpacked on {HOST}: {error}") from None

    def _send_results(self) -> None:
        folder = self.step.try_folder
        touch(f"{folder}/log")
        if not os.path.exists(f"{folder}/receipt"):
            self._pack(f"{self._landing}/results.tar", ["log"], {})
            return
        if self.was_interrupted and not self.step.job.stop.is_own:
            # A job that is stopped has nothing carried back. Its log is on the submit host already.
            whole, fitting = read_whole(f"{folder}/receipt"), self._what_fits()
            write_file(f"{folder}/receipt", self.receipt(fitting))
            os.write(2, os.fsencode(f"\n{RESULTS_MARKER}\n"))
            self._pack("-", ["receipt", *["log"] * (self.log.size < MOST_STREAMED // 16)], fitting.written)
            write_file(f"{folder}/receipt", whole)
        self._pack(f"{self._landing}/results.tar", ["receipt", "log"], self.changes.written)

    def _what_fits(self) -> Changes:
        """The smallest files first."""
        changes, room, left = self.changes, MOST_STREAMED, []
        sizes = {path: size_of(changes.written[path]) for path in changes.checksums}
        for path in sorted(sizes, key=sizes.__getitem__):
            room -= sizes[path]
            left += [path] * (room < 0)
        if not left:
            return changes
        self.facts["incomplete"] = "yes"
        names = [f"{os.fsdecode(path[2:])} ({sizes[path] >> 20} MiB)" for path in reversed(left)]
        lost = f"A stopped job can send back only {MOST_STREAMED >> 20} MiB, so these files are lost: "
        for start in range(0, min(len(names), 1000), 20):
            self.step.notes.append(lost + ", ".join(names[start : start + 20]))
        if len(names) > 1000:
            self.step.notes.append(f"So are {len(names) - 1000} more.")
        # One of those may be a file that the step has renamed.
        if changes.deleted:
            self.step.notes.append("Nothing that the step removed is removed from the workspace.")
        gone = set(left)
        return changes._replace(
            written={path: version for path, version in changes.written.items() if path not in gone},
            checksums={path: sha256 for path, sha256 in changes.checksums.items() if path not in gone},
            deleted=[],
        )

    def _pack(self, archive: str, own_files: List[str], written: Listing) -> None:
        """ "-" is the job's standard error, which is streamed."""
        folder, name = os.path.split(self.step.try_folder)
        names = [f"{name}/{file}".encode() for file in own_files]
        results = (path for path in sorted(written) if written[path][:1] in b"dfl")
        names += [f"{name}/out".encode() + path[1:] for path in results]
        options = ("--format=posix", "--numeric-owner", "--no-recursion", "--null", "--files-from=-")
        with open(2 if archive == "-" else archive, "wb", closefd=archive != "-") as file:
            # Streamed results are packed once more.
            if archive != "-" and self.changes.size > pieces.PIECE_BYTES:
                names += pieces.move_into_archive(file, folder, names[len(own_files) :])
                file.flush()
            _tar(self._landing, "-cSf", "-", "-C", folder, *options, names=names, stdout=file.fileno())
