"""Helpers that backends share with the controller. See docs/guides/writing-a-backend.md."""

from job_controller.config.cluster_folders import ClusterFolder, asked_folders, objection, too_many_files
from job_controller.config.file import default_state_dir
from job_controller.config.images import (
    REGISTRY,
    Reference,
    image_path,
    mapped_image,
    parse_reference,
    registry_name,
)
from job_controller.config.step_options import StepOptions
from job_controller.core.backoff import Backoff
from job_controller.core.database import Database
from job_controller.core.disk import sync_paths
from job_controller.core.grouping import grouped
from job_controller.core.homes import folder_name
from job_controller.core.jobs import ENTRYPOINT_VARIABLE
from job_controller.core.logs import PREFIX, describe_exit, move_log, read_part
from job_controller.core.repeats import RepeatLog, keep_doing
from job_controller.core.resources import RESOURCES
from job_controller.errors import os_errors_as
from job_controller.process import private_folder
from job_controller.spellings.fields import amount, for_kubernetes, reana_resources
from job_controller.watching.wording import size as in_bytes
from job_controller_agent.files.log_writer import LogWriter

__all__ = [
    "ENTRYPOINT_VARIABLE",
    "PREFIX",
    "REGISTRY",
    "RESOURCES",
    "Backoff",
    "ClusterFolder",
    "Database",
    "LogWriter",
    "Reference",
    "RepeatLog",
    "StepOptions",
    "amount",
    "asked_folders",
    "default_state_dir",
    "describe_exit",
    "folder_name",
    "for_kubernetes",
    "grouped",
    "image_path",
    "in_bytes",
    "keep_doing",
    "mapped_image",
    "move_log",
    "objection",
    "os_errors_as",
    "parse_reference",
    "private_folder",
    "read_part",
    "reana_resources",
    "registry_name",
    "sync_paths",
    "too_many_files",
]
