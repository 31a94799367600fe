"""The rows about the cost of a step that does next to nothing."""

from collections import Counter
from functools import partial
from typing import NamedTuple

from benchmarks.speed import floor, product
from benchmarks.speed.sampling import alternate
from benchmarks.speed.site import THROUGH_RELAY
from benchmarks.speed.table import Line

PACKING = {"allocations": 2, "steps_at_once": 8}
LINGERING = PACKING | {"linger": 60}
QUEUE_WAIT = 10


class Batch(NamedTuple):
    seconds: float
    commands: list[str]
    logins: int


def run_batch(site, count, one_way_delay=0.0, **settings):
    """On a new controller, so its login and its first look at the cluster count."""
    site.settle()
    site.lab.relay.delay = one_way_delay
    with site.counting_slurm_commands() as commands, product.serve(site, **settings) as server:
        seconds = server.time_steps(site.local_folder(), range(1, count + 1))
        return Batch(seconds, commands(), site.lab.logins())


def time_batch(site, count, **settings):
    return run_batch(site, count, **settings).seconds


def against_floor(repeats, work, at_most, ours, native):
    yield Line(work, "s", *alternate(repeats, ours, native), at_most=at_most)


def trivial(site, repeats):
    count = site.scaled(100)
    batches, loop, array = alternate(
        repeats,
        partial(run_batch, site, count),
        partial(floor.time_sbatch, site, "loop", count),
        partial(floor.time_sbatch, site, "array", count),
    )
    seconds = [batch.seconds for batch in batches]
    yield Line(f"{count:,} trivial steps, against a loop of `sbatch`", "s", seconds, loop, at_most=1.3)
    yield Line("the same, against one job array", "s", seconds, array)
    most = Counter(max((batch.commands for batch in batches), key=len))
    kinds = ", ".join(f"{calls} `{name}`" for name, calls in most.most_common())
    yield Line(f"Slurm commands (at worst {kinds})", "", [len(each.commands) for each in batches], at_most=15)
    yield Line("logins", "", [batch.logins for batch in batches], at_most=3)


def delayed(site, repeats):
    count = site.scaled(100)
    work = f"{count:,} trivial steps with 50 ms of round-trip delay, against a loop of `sbatch`"
    ours = partial(time_batch, site, count, one_way_delay=0.025, host=THROUGH_RELAY)
    yield from against_floor(repeats, work, 1.4, ours, partial(floor.time_sbatch, site, "loop", count))


def chain(site, repeats):
    count = site.scaled(20)
    ours, native = partial(product.time_chain, site, count), partial(floor.time_sbatch, site, "chain", count)
    yield from against_floor(repeats, f"a chain of {count:,} steps through `run`", 1.3, ours, native)


def chain_with_queue(site, repeats):
    count = site.scaled(20)
    work = f"a chain of {count:,} steps with `linger` and {QUEUE_WAIT} s of queue wait, against `sbatch`"
    ours = partial(product.time_chain, site, count, packing=LINGERING)
    with site.queue_wait(QUEUE_WAIT):
        yield from against_floor(repeats, work, 0.1, ours, partial(floor.time_sbatch, site, "chain", count))
