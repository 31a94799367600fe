"""The settings under which cwltool makes jobs."""

from functools import partial
from typing import Any, cast

from cwltool.context import RuntimeContext
from cwltool.mutation import MutationManager

from job_controller.engines.cwl.files import FileAccess, InputMapper, Places


class Context(RuntimeContext):
    """Names a job's folders after the job, and makes none. The step itself does that."""

    def __init__(self, places: Places, name: str) -> None:
        super().__init__()
        self._places = places
        self.name = name
        self.basedir = str(places.folder)
        self.toplevel = True
        self.on_error = "continue"  # the run decides when to stop
        self.use_container = False  # so that a tool's paths are the workspace's
        self.compute_checksum = False
        self.mutation_manager = MutationManager()
        self.make_fs_access = cast(Any, partial(FileAccess, places))
        self.path_mapper = cast(Any, partial(InputMapper, places))

    def get_outdir(self) -> str:
        return f"{self._places.job_folder(self.name)}/out"

    def get_tmpdir(self) -> str:
        return f"{self._places.job_folder(self.name)}/tmp"

    def get_stagedir(self) -> str:
        return f"{self._places.job_folder(self.name)}/in"

    def label_of(self, outdir: str) -> str:
        """cwltool's jobs keep their output folder, and not the name that they were made under."""
        return outdir.removeprefix(self._places.job_folder("")).removesuffix("out").strip("/")
