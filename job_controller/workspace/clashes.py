"""A path whose version a step could not publish: where that version is kept, and what the user is told."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from job_controller.workspace.manifest import Written
from job_controller.workspace.paths import parent, show, show_some
from job_controller.workspace.situation import Situation
from job_controller.workspace.spellings import show_spellings
from job_controller.workspace.tree import Tree
from job_controller_agent.files.walking import FOLDER

_PART_THEM = (
    "Give parallel steps their own files. If each adds to the end of a file, name it in the `append` "
    "setting, and if any version will do, in `disposable`."
)
_SEND_IT = "To let steps see and replace such a path, add the line `!PATH` to .reanaignore."
_WRITE_INSIDE = "Have it write in the workspace, or name a folder of the cluster in cluster_folders."
_RENAME_IT = "Give them names that differ in more, or use a workspace on a disk that tells them apart."


@dataclass(frozen=True)
class Clash:
    path: bytes
    other_writer: str
    kept: Path | None
    """Where the step's version is. None if the step had deleted the path, or made a folder of it."""
    stayed_at_home: bool = False
    other_spelling: bytes | None = None
    link: bytes | None = None
    """The link out of the workspace through which the step changed it."""

    def describe(self) -> str:
        other = self.other_writer or "the engine or a step on another backend"
        if self.other_spelling:
            own = f"This step's is kept as {self.kept}" if self.kept else "This step's files in it are kept"
            names = show_spellings(self.other_spelling, self.path)
            return f"Clash on {show(self.path)}: the workspace's disk takes {names} for one name. {own}."
        why = "it stayed at home" if self.stayed_at_home else f"{other} changed it while this step ran"
        why = f"the link {show(self.link)} leads out of the workspace" if self.link else why
        own = f"this step's is kept as {self.kept}" if self.kept else "this step had removed or replaced it"
        return f"Clash on {show(self.path)}: {why}. The workspace's version stays; {own}."


def describe_clashes(clashes: Sequence[Clash], kept: Path) -> str:
    """Why the step fails."""
    links = {clash.link for clash in clashes if clash.link}
    clashes = [clash for clash in clashes if not clash.link]
    spelled = [show_spellings(each.other_spelling, each.path) for each in clashes if each.other_spelling]
    at_home = [clash.path for clash in clashes if clash.stayed_at_home and not clash.other_spelling]
    changed = [clash.path for clash in clashes if not (clash.stayed_at_home or clash.other_spelling)]
    causes = []
    if changed:
        causes.append(f"Clash: somebody else changed {show_some(changed)} while the step ran. {_PART_THEM}")
    if at_home:
        causes.append(f"Clash: the step would change what stayed at home: {show_some(at_home)}. {_SEND_IT}")
    if links:
        names = show_some(links)
        causes.append(f"Clash: the step wrote through a link out of the workspace: {names}. {_WRITE_INSIDE}")
    if spelled:
        pairs = "; ".join(spelled[:10])
        causes.append(f"Clash: the workspace's disk takes these for one name: {pairs}. {_RENAME_IT}")
    return " ".join([*causes, f"The workspace's versions stay, and this step's are under {kept}."])


def keep(situation: Situation, path: bytes, written: Written | None, folder: Path) -> Clash:
    """Moves the step's version into `folder`. Safe to repeat."""
    kept = None
    if written and written.kind != FOLDER:
        if situation.staged.entry(path):
            situation.staged.set_mode(path, written.mode)
            folder = move_to_free_place(situation.staged, path, folder)
        kept = folder / os.fsdecode(path)
    other = situation.index.writer(path, situation.entry(path))
    stayed = situation.stayed_at_home(path, in_part=True)
    return Clash(path, other, kept, stayed, situation.other_spelling(path), situation.link_on_the_way(path))


def move_to_free_place(staged: Tree, path: bytes, folder: Path, number: int = 1) -> Path:
    """Another spelling of the path may be there already. Then it takes `folder`-2, and so on."""
    place = folder.with_name(f"{folder.name}-{number}") if number > 1 else folder
    place.mkdir(exist_ok=True)
    with Tree(place) as kept, suppress(FileExistsError):
        kept.make_folders(parent(path))
        if not kept.entry(path):
            staged.move_to(kept, path)
            return place
    return move_to_free_place(staged, path, folder, number + 1)
