"""For backends that work on a copy of the workspace. See docs/guides/writing-a-backend.md."""

from job_controller.workspace.appending import Base
from job_controller.workspace.clashes import describe_clashes
from job_controller.workspace.index import Index, KnownFile, MirrorIndex, differences
from job_controller.workspace.manifest import BadManifest, Manifest, Written
from job_controller.workspace.mentions import ENCODED_SCRIPT, infer_workdir, with_scripts
from job_controller.workspace.observation import Observation
from job_controller.workspace.paths import (
    BOOKKEEPING,
    ancestors,
    folders_above,
    is_within,
    kept_folder,
    matches,
    outermost,
    parent,
    show_some,
)
from job_controller.workspace.plan import plan_from_json, plan_to_json
from job_controller.workspace.publish import (
    MOVED_WHOLE_FROM,
    Publication,
    Published,
)
from job_controller.workspace.scan import Entry, entry_of, quiet_scanner, scan, staged_mode
from job_controller.workspace.spellings import split_by_spelling
from job_controller.workspace.store import WorkspaceStore
from job_controller.workspace.tree import Tree
from job_controller_agent.files.hashing import checksum
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.files.walking import FILE, FOLDER, LINK, SPECIAL

__all__ = [
    "BOOKKEEPING",
    "ENCODED_SCRIPT",
    "FILE",
    "FOLDER",
    "LINK",
    "MOVED_WHOLE_FROM",
    "SPECIAL",
    "BadManifest",
    "Base",
    "Entry",
    "Index",
    "KnownFile",
    "Manifest",
    "MirrorIndex",
    "Observation",
    "Publication",
    "Published",
    "Tree",
    "WorkspaceStore",
    "Written",
    "ancestors",
    "checksum",
    "describe_clashes",
    "differences",
    "entry_of",
    "folders_above",
    "infer_workdir",
    "is_within",
    "kept_folder",
    "matches",
    "outermost",
    "parent",
    "plan_from_json",
    "plan_to_json",
    "quiet_scanner",
    "remove_tree",
    "scan",
    "show_some",
    "split_by_spelling",
    "staged_mode",
    "with_scripts",
]
