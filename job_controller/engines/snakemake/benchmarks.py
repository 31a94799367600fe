"""Turns what scripts/benchmarked.sh has measured into Snakemake's own benchmark file."""

from pathlib import Path
from typing import Any

from snakemake.benchmark import BenchmarkRecord, write_benchmark_records

_UNKNOWN = "NA"


def rewrite_benchmark(job: Any, *, extended: bool) -> None:
    """Safe to repeat: a file in Snakemake's format has no line that is read here."""
    path = Path(job.benchmark)
    records: list[Any] = []
    peaks: list[float] = []
    for line in path.read_text(errors="replace").splitlines():
        match line.replace(",", ".").split(" "):  # bash prints seconds as the locale does
            case ["memory", *sizes]:
                sample = [int(size) / 1024 for size in sizes]
                peaks = list(map(max, peaks, sample)) if peaks else sample
            case ["time", elapsed, user, system]:
                records.append(_record(job, float(elapsed), float(user) + float(system), peaks))
                peaks = []
            case ["read_bytes", count]:
                records[-1].io_in = int(count) / 2**20
            case ["write_bytes", count]:
                records[-1].io_out = int(count) / 2**20
    if records:
        write_benchmark_records(records, str(path), extended)


def _record(job: Any, elapsed: float, cpu_time: float, peaks: list[float]) -> Any:
    record = BenchmarkRecord(running_time=max(elapsed, 0.001), cpu_time=cpu_time, cpu_usage=100 * cpu_time)
    sizes: list[Any] = [*peaks] or [_UNKNOWN] * 4
    record.max_rss, record.max_vms, record.max_uss, record.max_pss = sizes
    record.io_in = record.io_out = _UNKNOWN
    record.data_collected = True
    record.jobid, record.rule_name, record.threads = job.jobid, job.rule.name, job.threads
    record.wildcards, record.params, record.resources = job.wildcards, job.params, job.resources
    record.input = [str(path) for path in job.input if Path(path).exists()]
    return record
