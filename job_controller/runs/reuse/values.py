"""What is known of a step's last try: what it was, what it could read, and what it wrote."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from job_controller.core.jobs import JobSpec
from job_controller.workspace.paths import show_some

Files = Mapping[str, str | None]
"""From a path in the workspace to a digest of its content, or to None if it was removed."""

FOLDER = "folder"
_ENVIRONMENT_OPTIONS = ("cvmfs_mounts", "unpacked_img", "kubernetes_uid")
"""The other options say where and how long a step may run, and not what it computes."""
_LATER_OPTIONS = ("setup", "mpi", "secrets")
"""These count only when set, so that the digests in older records still fit."""
_RANK_OPTIONS = ("slurm_tasks", "slurm_nodes")
"""With `mpi`, these say how often the command runs."""


def digest_of(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def some(names: Iterable[str], limit: int = 3) -> str:
    return show_some(map(os.fsencode, names), limit)


class Recipe(NamedTuple):
    """Digests, since a command can be long."""

    command: str
    image: str
    environment: str

    @classmethod
    def of(cls, spec: JobSpec) -> "Recipe":
        image: list[object] = [spec.image.strip()]
        if os.path.isabs(spec.image) and os.path.isfile(spec.image):
            image += [os.path.getsize(spec.image), os.path.getmtime(spec.image)]
        options = [spec.options.get(name) or None for name in _ENVIRONMENT_OPTIONS]
        later = (*_LATER_OPTIONS, *(_RANK_OPTIONS if spec.options.get("mpi") else ()))
        options += [[name, spec.options[name]] for name in later if spec.options.get(name)]
        return cls(
            digest_of([spec.command, spec.workdir]), digest_of(image), digest_of([dict(spec.env), options])
        )


class DataMarks(NamedTuple):
    """Digests of the names, sizes and times of files in a folder of the cluster. None where unknown."""

    named: str | None
    """Of those that the step names, or of all if it names none."""
    whole: str | None


@dataclass(frozen=True)
class Listing:
    """Files that many steps have in common. They are stored and compared once for all of them."""

    id: str
    files: Files = field(compare=False)

    @classmethod
    def of(cls, files: Files) -> "Listing":
        return cls(digest_of(files), files)


NOTHING = Listing.of({})


@dataclass(frozen=True)
class VisibleInputs:
    """The files that a step could have read, as they were when it was submitted."""

    inputs: Listing = NOTHING
    """All of them, whether it could have read them or not."""
    unnamed: Listing = NOTHING
    """The inputs that no step names."""
    upstream: Listing = NOTHING
    """Results of the steps that it depends on, bar those that are meant for other items of its scatter."""
    common: Listing = NOTHING
    """What all the items of its scatter name."""
    named: Files = field(default_factory=dict)
    """What else it names."""

    def names(self, path: str) -> bool:
        return path in self.named or path in self.common.files

    def version(self, path: str) -> str | None:
        places = (self.named, self.common.files, self.upstream.files, self.inputs.files)
        return next((files[path] for files in places if path in files), None)


@dataclass(frozen=True, kw_only=True)
class Try:
    key: str
    number: int
    """Rises in the order of submission."""
    label: str
    stage: str
    workdir: str | None
    recipe: Recipe
    visible: VisibleInputs
    cluster_data: Mapping[str, DataMarks] = field(default_factory=dict)
    job: str = ""
    """Empty until the job is in the journal."""
    previous_job: str = ""
    """The step's job before this try, to tell the two apart after a kill."""
    is_open: bool = True
    """Its files may still change."""
    is_adopted: bool = False
    """From a record of version 1, which knows the inputs but not the results that the step saw."""
    void: str = ""
    """Why it can no longer be kept."""
    published: Any = None
    """The engine's note of its outputs."""


@dataclass(frozen=True, kw_only=True)
class Effect:
    """What a try did to the workspace. It has several owners if any of them may have done it."""

    number: int
    """Rises in the order in which effects came into the workspace."""
    owners: tuple[str, ...]
    wrote: Files
    replaced: Mapping[str, str] = field(default_factory=dict)
    """The earlier versions of those paths that had one."""
    unproven: Sequence[str] | None = None
    """Paths that the user may have changed instead. None in a record that did not note them."""
    aside: str = ""
    """The folder that holds its files while they are out of the workspace."""

    @property
    def files(self) -> list[str]:
        """Without folders, which steps may share."""
        return [path for path, now in self.wrote.items() if (now or self.replaced.get(path)) != FOLDER]


def is_chosen(label: str, stage: str, patterns: Iterable[str]) -> bool:
    """A pattern fits a step, its stage, or a subworkflow that holds it."""
    names = (label, stage)
    return any(
        name == pattern or fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*")
        for pattern in patterns
        for name in names
    )
