"""What is known of a step's last try: what it was, what it could read, and what it wrote."""

import hashlib
import json
import os
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from job_controller.core.jobs import JobSpec
from job_controller.workspace.paths import show_some

Files = Mapping[str, str | None]
"""From a path in the workspace to a digest of its content, or to None if it was removed."""

FOLDER = "folder"
UNKNOWN = "unknown"
"""A version that equals no other."""
_ENVIRONMENT_OPTIONS = ("cvmfs_mounts", "unpacked_img", "kubernetes_uid")
"""The other options say where and how long a step may run, and not what it computes."""
_LATER_OPTIONS = ("setup", "mpi", "secrets", "confinement")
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
        if spec.conda:
            options.append(["conda", spec.conda["files"] or spec.conda["label"]])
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
    files: Files = field(compare=False, repr=False)
    below: "Listing | None" = field(default=None, compare=False, repr=False)
    """It holds those files too, unless it has other versions."""

    @classmethod
    def of(cls, files: Files) -> "Listing":
        return cls(digest_of(files), files)

    def layers(self) -> Iterator["Listing"]:
        layer: Listing | None = self
        while layer:
            yield layer
            layer = layer.below


NOTHING = Listing.of({})


@lru_cache(6)
def flat(listing: Listing) -> dict[str, str | None]:
    files: dict[str, str | None] = {}
    for layer in reversed(list(listing.layers())):
        files.update(layer.files)
    return files


def whole(*listings: Listing) -> dict[str, str]:
    """The files that are there. A later listing's version wins."""
    files = {path: content for listing in listings for path, content in flat(listing).items()}
    return {path: content for path, content in files.items() if content}


@dataclass(frozen=True)
class VisibleInputs:
    """The files that a step could see when it was submitted, bar those of steps that run beside it."""

    given: Listing = NOTHING
    upstream: Listing = NOTHING
    """Results of the steps that it comes after."""
    named: Files = field(default_factory=dict)
    """Versions that it is known to have had. They win over the others."""

    @property
    def files(self) -> Files:
        return ChainMap(flat(self.upstream), flat(self.given))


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
    """From a release that observed nothing, and kept only the inputs and some of the results that it saw."""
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
