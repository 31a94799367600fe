"""What the engine needs of cwltool beyond a stable interface. No other module uses a private member."""

import copy
import pkgutil
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from job_controller.errors import ControllerError

_TESTED = "3.3.20260925135507"
"""The newest that `make test-engines` has passed with."""
# A method that is no longer called, or a setting that is no longer read, would raise no error by itself.
_MEMBERS = {
    "command_line_tool:CommandLineTool": "make_job_runner make_path_mapper",
    "command_line_tool:ExpressionJob": "run",
    "context:LoadingContext": "construct_tool_object disable_js_validation doc_cache fetcher_constructor "
    "loader relax_path_checks",
    "context:RuntimeContext": "basedir compute_checksum get_outdir get_stagedir get_tmpdir make_fs_access "
    "mutation_manager name on_error toplevel use_container workflow_job_step_name_callback",
    "job:CommandLineJob": "builder collect_outputs command_line environment generatefiles inplace_update "
    "networkaccess outdir output_callback pathmapper permanentFailCodes prepare_environment stagedir stderr "
    "stdin stdout successCodes temporaryFailCodes timelimit tmpdir",
    "load_tool": "fetch_document jobloader_id_name jobloaderctx make_tool resolve_and_validate_document",
    "mutation": "MutationManager",
    "pathmapper:PathMapper": "items reversemap setup update",
    "process:Process": "_init_job get_requirement",
    "stdfsaccess": "abspath",
    "stdfsaccess:StdFsAccess": "exists glob isdir isfile listdir open size",
    "subgraph": "get_subgraph",
    "update": "ORIGINAL_CWLVERSION",
    "utils": "HasReqsHints aslist normalizeFilesDirs visit_class",
    "workflow": "Workflow default_make_tool",
    "workflow_job": "WorkflowJob WorkflowJobStep",
}
_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "context:LoadingContext": (),
    "context:RuntimeContext": (),
    "job:CommandLineJob": (None, {}, None, [], [], ""),
}
"""For the classes whose members only an instance has."""


def check_cwltool() -> None:
    pkgutil.resolve_name("cwltool")  # with none at all, the cure is to install the extra
    if missing := ", ".join(_missing()):
        raise ControllerError(
            f"cwltool {version('cwltool')} lacks {missing}, which job-controller relies on. "
            f"Upgrade job-controller, or run: pip install cwltool=={_TESTED}"
        )


def completed_inputs(process: Any, job_order: Any, context: Any) -> Any:
    """Validated, and with their defaults and secondary files."""
    return process._init_job(copy.deepcopy(job_order), context).job


def _missing() -> Iterator[str]:
    for place, names in _MEMBERS.items():
        shown = f"cwltool.{place.replace(':', '.')}"
        try:
            owner = pkgutil.resolve_name(f"cwltool.{place}" + ":" * (":" not in place))
            owner = owner(*_ARGUMENTS[place]) if place in _ARGUMENTS else owner
        except (ImportError, AttributeError, TypeError) as error:
            yield f"{shown} ({error})"
        else:
            yield from (f"{shown}.{name}" for name in names.split() if not hasattr(owner, name))
