"""Copies a workflow's outputs to `outputs/`, and writes its output object.

cwltool's own way moves them out of the steps' folders, where --resume needs them, or else lets one Directory
replace another of the same name.
"""

import filecmp
import hashlib
import json
import os
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, MutableSequence
from pathlib import Path
from typing import Any

from schema_salad.ref_resolver import file_uri

from job_controller.engines.cwl.files import (
    FileAccess,
    Item,
    RunPaths,
    is_literal,
    name_of,
    path_of,
    visit_items,
)
from job_controller.engines.paths import OUTPUT_OBJECT, OWN_FOLDER
from job_controller_agent.files.removal import remove_tree

OUTPUTS_FOLDER = "outputs"


def deliver(
    outputs: Any, paths: RunPaths, inputs: Collection[Path], set_aside: Callable[[str], None]
) -> None:
    """What else `outputs/` holds is set aside, unless it is an input."""
    draft, final = paths.workspace / OWN_FOLDER / "outputs.part", paths.workspace / OUTPUTS_FOLDER
    items: list[Item] = []
    visit_items(outputs, items.append)
    paths.bring([paths.readable(path_of(item["location"])) for item in items if not is_literal(item)])
    remove_tree(draft)
    draft.mkdir()
    copies = [Path(paths.for_steps(str(each))) for each in inputs]
    spared = {each.relative_to(final).parts[0] for each in copies if final in each.parents}
    described = _Copier(paths, draft, final, spared).value(outputs)
    if final.is_symlink() or final.is_file():
        set_aside(OUTPUTS_FOLDER)
    final.mkdir(exist_ok=True)
    for name in set(os.listdir(final)) - spared:
        if not _is_same(final / name, draft / name):
            set_aside(f"{OUTPUTS_FOLDER}/{name}")
    for name in set(os.listdir(draft)) - set(os.listdir(final)):
        (draft / name).rename(final / name)
    remove_tree(draft)
    (paths.workspace / OUTPUT_OBJECT).write_text(json.dumps(described, indent=2) + "\n")


class _Copier:
    def __init__(self, paths: RunPaths, draft: Path, final: Path, taken: Collection[str]) -> None:
        self._access = FileAccess(paths, "")
        self._draft, self._final = draft, final
        self._taken = set(taken)
        self._tries: Counter[str] = Counter()
        self._names: dict[tuple[str, str], str] = {}

    def value(self, value: Any) -> Any:
        if isinstance(value, MutableSequence):
            return [self.value(each) for each in value]
        if not isinstance(value, Mapping):
            return value
        if value.get("class") not in ("File", "Directory"):
            return {key: self.value(each) for key, each in value.items()}
        described = self._copy(value, self._free_name(value))
        if "secondaryFiles" in value:
            described["secondaryFiles"] = self.value(value["secondaryFiles"])
        return described

    def _free_name(self, item: Item) -> str:
        """As in REANA and cwltool, the second `a.txt` is `a.txt_2`."""
        wanted = name = name_of(item)
        source = item["location"]
        key = (source if is_literal(item) else os.path.realpath(self._access.local_path(source)), wanted)
        if key not in self._names:
            while name in self._taken:
                self._tries[wanted] += 1
                name = f"{wanted}_{self._tries[wanted] + 1}"
            self._taken.add(name)
            self._names[key] = name
        return self._names[key]

    def _copy(self, item: Item, path: str) -> dict[str, Any]:
        target, final = self._draft / path, str(self._final / path)
        described = {"class": item["class"], "location": file_uri(final), "path": final}
        described["basename"] = name_of(item)
        target.parent.mkdir(parents=True, exist_ok=True)
        if item["class"] == "Directory":
            target.mkdir(exist_ok=True)
            described["listing"] = [self._copy_child(child, path) for child in self._children(item)]
            return described
        if is_literal(item):
            target.write_bytes(item["contents"].encode())
        elif not target.exists():
            shutil.copy2(self._access.local_path(item["location"]), target)
        with target.open("rb") as file:
            sha1 = hashlib.file_digest(file, "sha1").hexdigest()
        described |= {"size": target.stat().st_size, "checksum": f"sha1${sha1}"}
        return described | ({"format": item["format"]} if "format" in item else {})

    def _copy_child(self, child: Item, folder: str) -> dict[str, Any]:
        described = self._copy(child, f"{folder}/{name_of(child)}")
        if "secondaryFiles" in child:
            described["secondaryFiles"] = [self._copy_child(each, folder) for each in child["secondaryFiles"]]
        return described

    def _children(self, folder: Item) -> Iterable[Item]:
        if is_literal(folder):
            yield from folder.get("listing", ())
            return
        for location in self._access.listdir(file_uri(path_of(folder["location"]))):
            kind = "Directory" if self._access.isdir(location) else "File"
            yield {"class": kind, "location": location, "basename": os.path.basename(path_of(location))}


def _is_same(old: Path, new: Path) -> bool:
    if old.is_symlink():
        return False
    if old.is_dir() and new.is_dir():
        names = set(os.listdir(old))
        return names == set(os.listdir(new)) and all(_is_same(old / name, new / name) for name in names)
    if not (old.is_file() and new.is_file()):
        return False
    return old.stat().st_mode == new.stat().st_mode and filecmp.cmp(old, new, shallow=False)
