"""The rows by name, with their usual repeats. Each takes a site and the repeats, and yields lines."""

from benchmarks.speed.rows import calls, crowds, files, peers, steps, views

LIGHT, HEAVY = 3, 1

ROWS = {
    "steps": (steps.trivial, LIGHT),
    "peer": (peers.unpacked, HEAVY),
    "parsl": (peers.parsl, HEAVY),
    "snakemake": (peers.snakemake, HEAVY),
    "delay": (steps.delayed, LIGHT),
    "chain": (steps.chain, LIGHT),
    "queue-wait": (steps.chain_with_queue, HEAVY),
    "packing": (peers.packed, HEAVY),
    "shared-disk": (calls.shared_disk, LIGHT),
    "first-staging": (files.first_staging, LIGHT),
    "resume": (files.resuming, LIGHT),
    "workspace": (files.full_workspace, LIGHT),
    "copies": (views.copies, LIGHT),
    "observing": (views.observing, 5),
    "large-result": (files.large_result, LIGHT),
    "small-results": (files.small_results, LIGHT),
    "append": (files.appended_input, HEAVY),
    "jobs": (crowds.many_jobs, LIGHT),
    "very-many-jobs": (crowds.very_many_jobs, HEAVY),
    "many-steps": (crowds.many_steps, HEAVY),
    "waiting": (crowds.waiting_jobs, HEAVY),
}
