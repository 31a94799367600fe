"""Starts child.py, unless it would stumble over this release of Snakemake."""

import gc
import sys

from job_controller.engines.snakemake import unfit_release

gc.set_threshold(50_000)  # imports make many objects and no garbage
if problem := unfit_release():
    sys.exit(problem)

from job_controller.engines.snakemake.child import main  # noqa: E402

main()
