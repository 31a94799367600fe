"""Starts child.py, unless it would stumble over this release of Snakemake."""

import sys

from job_controller.engines.snakemake import unfit_release

if problem := unfit_release():
    sys.exit(problem)

from job_controller.engines.snakemake.child import main

main()
