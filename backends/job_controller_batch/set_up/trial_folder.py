"""The folder that `doctor` has under remote_root for as long as it runs."""

import os
import tempfile
import uuid
from pathlib import Path

from job_controller.backend import ControllerError
from job_controller.toolkit import in_bytes
from job_controller_agent.login.trial import (
    WRITTEN_MEBIBYTES,
    make_trial_folder,
    nearest_folder,
    remove_trial_folder,
)
from job_controller_batch import layout
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.rsync import Rsync

LEAST_ROOM = 1 << 30


class TrialFolder:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.path = self._nearest = self._rsync = ""

    def make(self) -> str:
        host = self._cluster.settings.machine
        place, self._rsync = self._cluster.locate()
        self._nearest = self._cluster.call(nearest_folder, place.private)
        self.path = f"{place.private}/doctor-{uuid.uuid4().hex[:12]}"
        group = self._cluster.settings.cache.group or ""
        free, problem = self._cluster.call(make_trial_folder, place.folders, layout.VERSION, group, self.path)
        if problem:
            raise ControllerError(
                f"{place.root} on {host} does not take {WRITTEN_MEBIBYTES} MiB: {problem}. "
                "Check your quota there. Make room with `job-controller gc`, or choose another remote_root."
            )
        took = f"{place.root} took a file of {WRITTEN_MEBIBYTES} MiB"
        if free is None:
            return f"{took}. df does not say how much room it has."
        if free < LEAST_ROOM:
            raise ControllerError(
                f"{place.root} on {host} has only {in_bytes(free)} free, too little for most images. "
                "Make room, perhaps with `job-controller gc`, or choose another remote_root."
            )
        return f"{took}, and its disk has {in_bytes(free)} free."

    def exchange_files(self) -> str:
        rsync = Rsync(self._cluster.link, self._cluster.settings, lambda _: self._rsync)
        content = os.urandom(1 << 16)
        with tempfile.TemporaryDirectory(prefix="job-controller-doctor-") as here:
            file = Path(here, "sample")
            file.write_bytes(content)
            errors = rsync.upload(here, [b"sample"], self.path, abandoned=lambda: False)
            file.unlink()
            errors += rsync.download(self.path, [b"sample"], here, abandoned=lambda: False)
            if not file.is_file() or file.read_bytes() != content:
                raise ControllerError(
                    f"A file did not come back whole: {errors}. Check remote_root's quota and permissions."
                )
        return "rsync took a file there and back."

    def remove(self) -> str:
        try:
            if self.path:
                self._cluster.call(remove_trial_folder, self.path, self._nearest)
        except ControllerError as error:
            raise ControllerError(f"{error} Remove {self.path} yourself.") from error
        return ""
