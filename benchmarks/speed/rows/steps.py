"""The rows about the cost of a step that does next to nothing."""

from collections import Counter
from functools import partial
from typing import NamedTuple

from benchmarks.speed import floor, peer, product
from benchmarks.speed.sampling import alternate
from benchmarks.speed.site import THROUGH_RELAY
from benchmarks.speed.table import Line

PACKING = {"allocations": 2, "steps_at_once": 8}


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


def against_sbatch(site, repeats, count, work, at_most, **settings):
    """Yields the lines for the loop and the array, and returns the product's batches."""
    batches, loop, array = alternate(
        repeats,
        partial(run_batch, site, count, **settings),
        partial(floor.time_sbatch, site, "loop", count),
        partial(floor.time_sbatch, site, "array", count),
    )
    seconds = [batch.seconds for batch in batches]
    yield Line(f"{work}, against a loop of `sbatch`", "s", seconds, loop, at_most=at_most)
    yield Line("the same, against one job array", "s", seconds, array)
    return batches


def trivial(site, repeats):
    count = site.scaled(100)
    batches = yield from against_sbatch(site, repeats, count, f"{count:,} trivial steps", 1.3)
    most = Counter(max((batch.commands for batch in batches), key=len))
    kinds = ", ".join(f"{calls} `{name}`" for name, calls in most.most_common())
    yield Line(f"Slurm commands (at worst {kinds})", "", [len(each.commands) for each in batches], at_most=15)
    yield Line("logins", "", [batch.logins for batch in batches], at_most=3)


def delayed(site, repeats):
    count = site.scaled(100)
    ours, loop = alternate(
        repeats,
        lambda: run_batch(site, count, one_way_delay=0.025, host=THROUGH_RELAY).seconds,
        partial(floor.time_sbatch, site, "loop", count),
    )
    work = f"{count:,} trivial steps with 50 ms of round-trip delay, against a loop of `sbatch`"
    yield Line(work, "s", ours, loop, at_most=1.5)


def packed(site, repeats):
    count = site.scaled(1000)
    yield from against_sbatch(site, repeats, count, f"{count:,} packed steps", 0.5, packing=PACKING)


def against_peer(site, repeats):
    count = site.scaled(100)
    ours, ours_packed, *theirs = alternate(
        repeats,
        lambda: run_batch(site, count).seconds,
        lambda: run_batch(site, count, packing=PACKING).seconds,
        *(partial(peer.time_steps, site, settings, count) for settings in peer.SETTINGS.values()),
    )
    for name, seconds in zip(peer.SETTINGS, theirs, strict=True):
        stopped = f" (stopped at {peer.TIME_LIMIT} s)" if peer.TIME_LIMIT in seconds else ""
        work = f"{count:,} trivial steps, against dpdispatcher {name}{stopped}"
        yield Line(work, "s", ours, seconds, under=1)
        if name == peer.PACKED:
            yield Line("the same, with packing on here too", "s", ours_packed, seconds, under=1)


def chain(site, repeats):
    count = site.scaled(20)
    ours, native = alternate(
        repeats, partial(product.time_chain, site, count), partial(floor.time_sbatch, site, "chain", count)
    )
    yield Line(f"a chain of {count:,} steps through `run`", "s", ours, native, at_most=1.3)
