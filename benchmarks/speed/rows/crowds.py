"""The rows about one controller with many jobs."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from benchmarks.speed import product, usage, work
from benchmarks.speed.rows.steps import PACKING
from benchmarks.speed.sampling import WrongResult, alternate
from benchmarks.speed.site import HELD_PARTITION
from benchmarks.speed.table import Line
from job_controller_slurm.backend import SlurmSettings

PROBE_PAUSE = 0.01
PROBE_SECONDS = 3
SETTLING_SECONDS = 5
WATCHED_POLLS = 2


class Crowd(NamedTuple):
    peak_mb: float
    kb_per_job: float
    queueing_ms_per_job: float
    stopping_ms_per_job: float
    idle_p99: float
    busy_p99: float
    holding_p99: float


def many_jobs(site, repeats, count=10_000, most_mb=300):
    many, few = site.scaled(count), site.scaled(count // 10)
    site.hold_partition()
    crowds = alternate(repeats, partial(_run_crowd, site, many), partial(_run_crowd, site, few))
    large, small = (Crowd(*zip(*samples, strict=True)) for samples in crowds)
    yield Line(f"{many:,} jobs in one controller: peak memory", "MB", large.peak_mb, under=most_mb)
    for title, unit, field in (
        ("memory per job", "kB", "kb_per_job"),
        ("time per job from POST to Slurm's queue", "ms", "queueing_ms_per_job"),
        ("time per job from DELETE to `stopped`", "ms", "stopping_ms_per_job"),
    ):
        samples = getattr(large, field), getattr(small, field)
        yield Line(f"{title}, against {few:,} jobs", unit, *samples, at_most=1.2)
    for when, samples in (("arrive", large.busy_p99), ("wait", large.holding_p99)):
        title = f"p99 of `GET /jobs/{{id}}` while they {when}, against an idle controller"
        yield Line(title, "ms", samples, large.idle_p99, at_most=5)


def very_many_jobs(site, repeats):
    return many_jobs(site, repeats, 100_000, 400)


def many_steps(site, repeats):
    many, few = site.scaled(10_000), site.scaled(1000)
    runs = alternate(repeats, partial(_run_steps, site, many), partial(_run_steps, site, few))
    (peaks, *large), (_, *small) = (list(zip(*samples, strict=True)) for samples in runs)
    yield Line(f"{many:,} packed steps, run to their end: peak memory", "MB", peaks, under=300)
    yield Line(f"memory per step, against {few:,} steps", "kB", large[0], small[0], at_most=1.2)
    yield Line(f"time per step, against {few:,} steps", "ms", large[1], small[1], at_most=1.2)


def _run_steps(site, count):
    site.settle()
    workspace = site.local_folder()
    with product.serve(site, packing=PACKING) as server:
        server.await_state([server.submit(workspace, "true")])
        memory_before = usage.peak_memory(server.pid)
        seconds = server.time_steps(workspace, range(1, count + 1))
        peak = usage.peak_memory(server.pid)
    return peak / 1e6, (peak - memory_before) / 1000 / count, 1000 * seconds / count


def waiting_jobs(site, repeats):
    count = site.scaled(1000)
    interval = site.scaled(SlurmSettings.model_fields["poll_interval"].default)
    questions, shares = [], []
    site.hold_partition()
    with site.counting_slurm_commands() as commands, product.serve(site, poll_interval=interval) as server:
        _queue_jobs(server, site.local_folder(), count)
        time.sleep(SETTLING_SECONDS)
        for _ in range(repeats):
            used, asked = usage.cpu_seconds(server.pid), len(commands())
            time.sleep(WATCHED_POLLS * interval)
            questions.append((len(commands()) - asked) / WATCHED_POLLS)
            shares.append(100 * (usage.cpu_seconds(server.pid) - used) / (WATCHED_POLLS * interval))
    _check_queue(site, count)
    yield Line(f"{count:,} waiting jobs: Slurm commands per {interval} s", "", questions, at_most=1)
    yield Line("the controller's share of a core", "%", shares, under=2)


def _run_crowd(site, count):
    site.settle()
    workspace = site.local_folder()
    with product.serve(site) as server:
        # One whole step first, so that what is paid once is not counted per job.
        first = server.submit(workspace, "true")
        server.await_state([first])
        probing = partial(_probing, server.port, first)
        with probing() as idle:
            time.sleep(PROBE_SECONDS)
        memory_before = usage.peak_memory(server.pid)

        with probing() as busy:
            began = time.monotonic()
            jobs = _queue_jobs(server, workspace, count)
            queueing = time.monotonic() - began
        with probing() as holding:
            time.sleep(PROBE_SECONDS)
        _check_queue(site, count)

        began = time.monotonic()
        for job in jobs:
            server.request("DELETE", f"/jobs/{job}")
        server.await_state(jobs, "stopped")
        stopping = time.monotonic() - began
        peak = usage.peak_memory(server.pid)
    _check_queue(site, 0)
    per_job = (peak - memory_before) / 1000 / count, 1000 * queueing / count, 1000 * stopping / count
    return Crowd(peak / 1e6, *per_job, *map(_p99_ms, (idle, busy, holding)))


def _queue_jobs(server, workspace, count):
    jobs = [
        server.submit(workspace, work.trivial_step(number), slurm_partition=HELD_PARTITION)
        for number in range(count)
    ]
    server.await_state(jobs, "pending")
    return jobs


def _check_queue(site, count):
    queued = len(site.lab.run(["squeue", "-h", "--array", "-p", HELD_PARTITION, "-o", "%i"]).stdout.split())
    if queued != count:
        raise WrongResult(f"Slurm's queue has {queued} jobs, not {count}")


@contextlib.contextmanager
def _probing(port, job):
    """Gives a list that fills with the seconds that each GET takes, on a connection of its own."""
    latencies, done = [], threading.Event()

    def probe():
        with contextlib.closing(product.Client(port)) as client:
            client.request("GET", "/health")
            while not (done.wait(PROBE_PAUSE) and latencies):
                began = time.perf_counter()
                client.request("GET", f"/jobs/{job}")
                latencies.append(time.perf_counter() - began)

    with ThreadPoolExecutor(1) as pool:
        probed = pool.submit(probe)
        try:
            yield latencies
        finally:
            done.set()
        probed.result()


def _p99_ms(latencies):
    return 1000 * sorted(latencies)[int(0.99 * len(latencies))]
