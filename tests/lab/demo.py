"""`make demo`: runs the multistep example on a throwaway Slurm cluster, or locally where none can run."""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from lab import LabUnavailable, SlurmLab

CHECKOUT = Path(__file__).resolve().parents[2]
WORKFLOW = "workflows/multistep/reana.yaml"
OUTPUT = CHECKOUT / "demo-output"
TOTAL = "sum/total.txt"
EXPECTED_TOTAL = "91"


def write_local_config(folder: Path) -> Path:
    config = {
        "state_dir": str(folder / "state"),
        "default_backend": "local",
        "backends": {"local": {"type": "local", "runtime": "none"}},
    }
    path = folder / "config.yaml"
    path.write_text(json.dumps(config))
    return path


def run_workflow(config: Path, backend: str, workspace: Path) -> int:
    """Runs the example, and copies its workspace to where it outlives the lab."""
    command = [Path(sys.executable).with_name("job-controller"), "run", WORKFLOW]
    command += ["--config", config, "--backend", backend, "--workspace", workspace]
    with subprocess.Popen(command, cwd=CHECKOUT) as process:
        try:
            process.wait()
        except KeyboardInterrupt:
            # The run got the same Ctrl-C, and needs the cluster to cancel its jobs.
            process.wait()
    if workspace.exists():
        shutil.copytree(workspace, OUTPUT, symlinks=True)
    return process.returncode


def run_on_best_backend() -> int:
    with contextlib.ExitStack() as stack:
        print("Starting a throwaway Slurm cluster behind sshd.", flush=True)
        try:
            lab = stack.enter_context(SlurmLab())
        except LabUnavailable as reason:
            print(f"No cluster can run here: {reason}")
            print("The steps run on this machine instead, without their image (`runtime: none`).", flush=True)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="job-controller-demo-")))
            return run_workflow(write_local_config(folder), "local", folder / "workspace")
        return run_workflow(lab.write_config(), "slurm", lab.workspaces / "demo")


def main() -> None:
    if OUTPUT.exists():
        shutil.rmtree(OUTPUT)
    if status := run_on_best_backend():
        sys.exit(f"The workflow failed with exit status {status}.")
    total_file = OUTPUT / TOTAL
    total = total_file.read_text().strip() if total_file.exists() else "missing"
    if total != EXPECTED_TOTAL:
        sys.exit(f"The total in {total_file} is {total}, and should be {EXPECTED_TOTAL}.")
    print(f"\nThe squares of 1 to 6 sum to {total}: see {total_file}")
    print(f"The temporary workspace is gone, and {OUTPUT} is a copy of it.")


if __name__ == "__main__":
    main()
