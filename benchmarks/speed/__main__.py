"""Measures the speed table on the Slurm lab. docs/reference/performance.md has the method."""

import argparse
import json
import os
import platform
import sys
import time
import traceback
from pathlib import Path

from lab import LabUnavailable

from benchmarks.speed import table
from benchmarks.speed.rows import ROWS
from benchmarks.speed.site import open_site


def row_names(text):
    names = text.split(",")
    if unknown := [name for name in names if name not in ROWS]:
        raise argparse.ArgumentTypeError(f"there is no row {unknown[0]!r}. Choose from: {', '.join(ROWS)}")
    return names


def positive(kind):
    def number(text):
        if not 0 < kind(text) < float("inf"):
            raise argparse.ArgumentTypeError("must be above 0")
        return kind(text)

    return number


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument(
        "--rows",
        type=row_names,
        default=list(ROWS),
        help=f"some of {','.join(ROWS)}",
    )
    parser.add_argument("--repeats", type=positive(int), help="default: 3 for light rows, 1 for heavy ones")
    parser.add_argument("--scale", type=positive(float), default=1.0, help="multiplies counts and sizes")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every sample there too")
    return parser.parse_args()


def measure_row(name, options):
    """Prints the row's lines, and returns its record. A row that fails does not stop the others."""
    measure, usual_repeats = ROWS[name]
    began, record = time.monotonic(), {"load_before": os.getloadavg()[0], "lines": []}
    try:
        with open_site(options.scale) as site:
            for line in measure(site, options.repeats or usual_repeats):
                print(table.markdown(name, line), flush=True)
                record["lines"].append(table.record(line))
    except LabUnavailable as error:
        sys.exit(str(error))
    except Exception as error:
        traceback.print_exc()
        print(table.failure(name, error), flush=True)
        record["error"] = str(error)
    return record | {"seconds": time.monotonic() - began}


def main():
    options = parse_arguments()
    machine = (
        f"{len(os.sched_getaffinity(0))} cores, Linux {platform.release()}, "
        f"Python {platform.python_version()}, load {os.getloadavg()[0]:.1f} at the start"
    )
    print(f"{machine}. Scale {options.scale:g}. Median (lowest to highest).\n\n{table.HEADER}", flush=True)
    rows = {}
    for name in options.rows:
        rows[name] = measure_row(name, options)
        if options.json:
            report = {"machine": machine, "scale": options.scale, "rows": rows}
            options.json.write_text(json.dumps(report, indent=2) + "\n")
    print("\nSeconds spent:", ", ".join(f"{name} {row['seconds']:.0f}" for name, row in rows.items()))
    return any("error" in row for row in rows.values())


if __name__ == "__main__":
    sys.exit(main())
