"""The rows by name, with their usual repeats. Each takes a site and the repeats, and yields lines."""

from benchmarks.speed.rows import crowds, files, steps, views

LIGHT, HEAVY = 3, 1

ROWS = {
    "steps": (steps.trivial, LIGHT),
    "peer": (steps.against_peer, HEAVY),
    "delay": (steps.delayed, LIGHT),
    "chain": (steps.chain, LIGHT),
    "packing": (steps.packed, HEAVY),
    "workspace": (files.full_workspace, LIGHT),
    "no-overlay": (views.without_overlay, LIGHT),
    "large-result": (files.large_result, LIGHT),
    "small-results": (files.small_results, LIGHT),
    "append": (files.appended_input, HEAVY),
    "jobs": (crowds.many_jobs, LIGHT),
    "many-steps": (crowds.many_steps, HEAVY),
    "waiting": (crowds.waiting_jobs, HEAVY),
}
