"""The rows against other programs that do the same work."""

from functools import partial

from benchmarks.speed import floor, on_cluster, peer, snakefiles
from benchmarks.speed.rows.steps import PACKING, time_batch
from benchmarks.speed.sampling import alternate
from benchmarks.speed.table import Line


def unpacked(site, repeats):
    count = site.scaled(100)
    ours, *theirs = alternate(
        repeats,
        partial(time_batch, site, count),
        *(partial(peer.time_steps, site, settings, count) for settings in peer.SETTINGS.values()),
    )
    for name, seconds in zip(peer.SETTINGS, theirs, strict=True):
        yield Line(f"{count:,} trivial steps, against dpdispatcher {name}", "s", ours, seconds, under=1)


def packed(site, repeats):
    count = site.scaled(1000)
    ours, loop, dispatcher, hyperqueue, ours_on_host, hyperqueue_on_host = alternate(
        repeats,
        partial(time_batch, site, count, packing=PACKING),
        partial(floor.time_sbatch, site, "loop", count),
        partial(peer.time_steps, site, peer.PACKED, count),
        partial(on_cluster.time_program, site, "hyperqueue", count, PACKING),
        partial(time_batch, site, count, packing=PACKING, container="none"),
        partial(on_cluster.time_program, site, "hyperqueue", count, PACKING, has_container=False),
    )
    yield Line(f"{count:,} packed steps, against a loop of `sbatch`", "s", ours, loop, at_most=0.3)
    yield Line("the same, against dpdispatcher packed", "s", ours, dispatcher, at_most=0.5)
    yield Line("the same, against HyperQueue", "s", ours, hyperqueue)
    yield Line("the same, both with no container", "s", ours_on_host, hyperqueue_on_host)


def parsl(site, repeats):
    count = site.scaled(1000)
    times = alternate(
        repeats,
        partial(time_batch, site, count, packing=PACKING),
        partial(on_cluster.time_program, site, "parsl", count, PACKING),
    )
    yield Line(f"{count:,} packed steps, against Parsl on the cluster", "s", *times)


def snakemake(site, repeats):
    # At its defaults, the plugin waits 40 s or more for each link of a chain.
    for count, is_chain, name in ((30, False, "at its defaults"), (3, True, "polling fast")):
        count = site.scaled(count)
        times = alternate(
            repeats,
            partial(snakefiles.time_ours, site, count, is_chain),
            partial(snakefiles.time_plugin, site, count, is_chain, snakefiles.SETTINGS[name]),
        )
        work = f"a chain of {count:,} rules" if is_chain else f"a Snakefile of {count:,} rules"
        yield Line(f"{work}, against Snakemake's Slurm plugin {name}", "s", *times, under=1)
