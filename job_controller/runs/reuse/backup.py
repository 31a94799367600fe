"""Takes steps' results out of the workspace, and puts them back. Nothing is deleted."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from job_controller.config.yaml_models import Warn
from job_controller.engines.interface import WorkflowStep
from job_controller.runs.reuse.attribution import WriteAttribution
from job_controller.runs.reuse.history import History
from job_controller.runs.reuse.names import folders_above, is_litter
from job_controller.runs.reuse.values import FOLDER, Effect, some
from job_controller.runs.workspaces import Workspace
from job_controller_agent.files.globs import also_from, matches


def damage(history: History, workspace: Path, effect: Effect) -> tuple[list[str], list[str]]:
    """Its paths that are missing, and those that are otherwise not as it left them."""
    if effect.aside:
        missing = [path for path in effect.files if not os.path.lexists(workspace / effect.aside / path)]
        return missing, [path for path in effect.files if path in history.seen]
    differing = (path for path, content in effect.wrote.items() if history.content(path) != content)
    wrong = [path for path in differing if history.effects_on(path)[-1] is effect]
    return [path for path in wrong if path not in history.seen], [p for p in wrong if p in history.seen]


def users_files(history: History, effect: Effect, copied: Collection[str]) -> set[str]:
    """Those of its paths that may hold the user's work, with no other copy. `copied` are copies of inputs."""

    def is_users(path: str) -> bool:
        first = history.effects_on(path)[0]
        if not (first.replaced or first.unproven):
            return False
        if path in (first.replaced if first.unproven is None else first.unproven):
            return True
        last_written = history.effects_on(path)[-1].wrote[path]
        if path in first.replaced and history.content(path) not in (None, last_written):
            return True  # it was the user's, who has edited it since
        return first.replaced.get(path, FOLDER) != FOLDER and not history.has_copy(first.replaced[path])

    found = {path for path in effect.files if path not in copied and is_users(path)}
    owners = [history.tries[key] for key in effect.owners]
    if any(effect.wrote[path] is None and path in each.visible.named for path in found for each in owners):
        return set(effect.files)  # as after `mv` or `gunzip`: any of them may be the file that is gone
    return found


class ResultBackup:
    def __init__(self, attribution: WriteAttribution, workspace: Workspace, warn: Warn) -> None:
        self._history = attribution.history
        self._attribution = attribution
        self._workspace = workspace.path
        self._warn = warn
        self.folder = workspace.aside_folder()
        self._roots = [self.folder]
        self._spared: set[int] = set()

    def holds_files(self) -> bool:
        return any(files for _, _, files in os.walk(self.folder))

    def set_aside(self, path: str) -> None:
        self._move(path, self._root_for([path]))

    def undo(self, keys: Collection[str], copied: Collection[str], is_pinned: Callable[[str], bool]) -> None:
        """Leaves the workspace as if these steps had not run, but for the user's files and `copied` inputs.

        What may be the work of a step that `is_pinned` stays.
        """
        history = self._history
        effects = {each.number: each for key in keys for each in history.effects_of(key) if not each.aside}
        effects = {number: each for number, each in effects.items() if number not in self._spared}
        self._spared.clear()
        gone: dict[str, Effect] = {}
        with history.saving():
            for _, effect in sorted(effects.items(), reverse=True):
                others = tuple(owner for owner in effect.owners if owner not in keys)
                if any(map(is_pinned, others)):
                    self._warn(f"{some(effect.files)} stays, as --keep asks, but may be out of date.")
                    history.put_effect(replace(effect, owners=others))
                    for owner in set(effect.owners) - set(others):
                        history.change_try(owner, void="its results overlap with other files")
                else:
                    self._undo(effect, copied)
                    for path in effect.files:
                        gone.pop(path, None)
                        if path in effect.replaced and path not in history.seen and path not in copied:
                            gone[path] = effect
        if gone:
            label = history.tries[next(iter(gone.values())).owners[0]].label
            self._warn(
                f"{label} had overwritten or removed {some(gone)}, and the earlier version is not at hand. "
                "If the step reads it, put it back or rerun the step that makes it."
            )

    def spare_saved_files(self, step: WorkflowStep) -> None:
        """The next `undo` leaves those of `continue_from` in place, as results of the step's next try."""
        history, globs = self._history, also_from(step.workdir, step.needs.options["continue_from"])
        self.put_back(step.key)
        with history.saving():
            for effect in [each for each in history.effects_of(step.key) if len(each.owners) == 1]:
                saved = _with_folders([path for path in effect.wrote if matches(os.fsencode(path), globs)])
                self._spared.add(effect.number)
                history.put_effect(_part(effect, saved, effect.number))
                history.put_effect(_part(effect, effect.wrote.keys() - saved, history.next_number()))

    def put_back(self, key: str) -> None:
        for effect in self._history.effects_of(key):
            if effect.aside:
                # After a kill halfway, results are missing. The other order would leave unknown files.
                with self._history.saving():
                    self._history.drop_effect(effect)
                    self._history.put_effect(replace(effect, aside="", number=self._history.next_number()))
                for path, content in sorted(effect.wrote.items()):
                    source, target = self._workspace / effect.aside / path, self._workspace / path
                    (target if content == FOLDER else target.parent).mkdir(parents=True, exist_ok=True)
                    if content != FOLDER and os.path.lexists(source) and not os.path.lexists(target):
                        source.rename(target)
                with self._history.saving():
                    self._attribution.look_at(_with_folders(effect.wrote))

    def _undo(self, effect: Effect, copied: Collection[str]) -> None:
        history, root = self._history, self._root_for(effect.files)
        is_whole = not any(damage(history, self._workspace, effect))
        staying = users_files(history, effect, copied)
        if present := staying & history.seen.keys():
            self._warn(
                f"These changed while {history.tries[effect.owners[0]].label} ran, and stay as they are, "
                f"since they may be your own work: {some(present)}"
            )
        for path in effect.files:
            if path not in staying and os.path.lexists(self._workspace / path):
                self._move(path, root)
        folders = {path for path, content in effect.wrote.items() if content == FOLDER}
        for owner in effect.owners:
            if history.tries[owner].workdir in folders:
                folders.update(folders_above(history.tries[owner].workdir or ""))
        for path in sorted(folders, reverse=True):
            if path not in copied:
                self._remove_if_empty(path, root)
        self._restore(effect, {*copied, *staying})
        if is_whole and len(effect.owners) == 1 and not effect.replaced and not staying:
            history.put_effect(replace(effect, aside=str(root.relative_to(self._workspace))))
        else:
            history.drop_effect(effect)
            for owner in effect.owners:
                reason = "were edited or deleted" if not is_whole else "overlap with other files"
                history.change_try(owner, void=f"its results {reason}, and had to be set aside")
        self._attribution.look_at(_with_folders(effect.wrote))

    def _restore(self, effect: Effect, spared: Collection[str]) -> None:
        for path, content in sorted(effect.replaced.items()):
            target = self._workspace / path
            if content == FOLDER:
                target.mkdir(parents=True, exist_ok=True)
            elif self._history.has_copy(content) and path not in spared:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(self._history.copy(content))
                target.chmod(target.stat().st_mode | (0o111 if content[0] == "x" else 0))

    def _remove_if_empty(self, path: str, root: Path) -> None:
        with suppress(OSError):
            inside = [f"{path}/{name}" for name in os.listdir(self._workspace / path)]
            if all(map(is_litter, inside)):
                for litter in inside:
                    self._move(litter, root)
                (self._workspace / path).rmdir()

    def _root_for(self, paths: Collection[str]) -> Path:
        """Several versions of one path may be set aside."""
        for root in self._roots:
            if not any(_is_taken(root, path) for path in paths):
                return root
        self._roots.append(self.folder / f".version-{len(self._roots) + 1}")
        return self._roots[-1]

    def _move(self, path: str, root: Path) -> None:
        source = self._workspace / path
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        if not os.access(source.parent, os.W_OK):
            source.parent.chmod(source.parent.stat().st_mode | 0o700)
        source.rename(root / path)


def _part(effect: Effect, paths: Collection[str], number: int) -> Effect:
    wrote = {path: content for path, content in effect.wrote.items() if path in paths}
    replaced = {path: content for path, content in effect.replaced.items() if path in paths}
    return replace(effect, number=number, wrote=wrote, replaced=replaced)


def _is_taken(root: Path, path: str) -> bool:
    above = (root / folder for folder in folders_above(path))
    return os.path.lexists(root / path) or any(each.is_symlink() or each.is_file() for each in above)


def _with_folders(paths: Collection[str]) -> set[str]:
    return {*paths, *(above for path in paths for above in folders_above(path))}
