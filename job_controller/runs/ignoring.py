"""The files that are no inputs although an input folder holds them."""

import re
from pathlib import Path

from pathspec import GitIgnoreSpec

from job_controller.config.yaml_reader import read_text
from job_controller.errors import ControllerError

IGNORE_FILES = (".gitignore", ".reanaignore")
_LITTER = re.compile(
    r"(?:^|/)(?:__pycache__|\.ipynb_checkpoints|\.DS_Store|\.nfs[0-9a-f]{16,}"
    r"|\.[^/]+\.(?:sw[a-px]|kate-swp)|[^/]+~|\.#[^/]+|#[^/]+#)(?:/|$)"
)


def is_litter(path: str) -> bool:
    """What editors, Python and file systems leave beside people's files."""
    return bool(_LITTER.search(path))


class IgnoreRules:
    """As in REANA, only the two files beside the reana.yaml are read, and either leaves a file out."""

    def __init__(self, folder: Path) -> None:
        self._specs = {name: _spec(folder / name) for name in IGNORE_FILES if (folder / name).is_file()}
        self.have_exceptions = any(p.include is False for spec in self._specs.values() for p in spec.patterns)
        """REANA asks about each file, so a `!` line can bring one back from an ignored folder."""

    def ignored_by(self, path: str) -> str:
        """The name of the file that leaves the path out, if one does. A folder's path ends in a slash."""
        return next((name for name, spec in self._specs.items() if spec.match_file(path)), "")


def _spec(path: Path) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(read_text(path).splitlines())
    except (ValueError, re.error) as error:
        raise ControllerError(f"{path}: {error}. Correct that line, or remove it.") from error
