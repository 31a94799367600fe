"""The rows against other programs that do the same work."""

from functools import partial

from benchmarks.speed import on_cluster, peer, snakefiles
from benchmarks.speed.rows.steps import LINGERING, PACKING, time_batch
from benchmarks.speed.sampling import alternate
from benchmarks.speed.table import Line


def against(site, work, name, ours, theirs, **target):
    """If the peer was stopped, the ratio is an upper bound."""
    stopped = f" (stopped at {site.peer_limit:g} s)" if site.peer_limit in theirs else ""
    return Line(f"{work}, against {name}{stopped}", "s", ours, theirs, **target)


def unpacked(site, repeats):
    count = site.scaled(100)
    ours, *theirs = alternate(
        repeats,
        partial(time_batch, site, count),
        *(partial(peer.time_steps, site, settings, count) for settings in peer.SETTINGS.values()),
    )
    for name, seconds in zip(peer.SETTINGS, theirs, strict=True):
        yield against(site, f"{count:,} trivial steps", f"dpdispatcher {name}", ours, seconds, under=1)


def packed(site, repeats):
    for count in (site.scaled(100), site.scaled(1000)):
        ours, dispatcher, parsl = alternate(
            repeats,
            partial(time_batch, site, count, packing=PACKING),
            partial(peer.time_steps, site, peer.PACKED, count),
            partial(on_cluster.time_parsl, site, count, PACKING),
        )
        work = f"{count:,} packed steps"
        yield against(site, work, "dpdispatcher packed in one job, polling fast", ours, dispatcher, under=1)
        yield against(site, work, "Parsl on the cluster", ours, parsl)


def snakemake(site, repeats):
    for count, is_chain in ((site.scaled(100), False), (site.scaled(10), True)):
        ours, lingering, *theirs = alternate(
            repeats,
            partial(snakefiles.time_ours, site, count, is_chain),
            partial(snakefiles.time_ours, site, count, is_chain, packing=LINGERING),
            *(
                partial(snakefiles.time_plugin, site, count, is_chain, each)
                for each in snakefiles.SETTINGS.values()
            ),
        )
        work = f"a chain of {count:,} rules" if is_chain else f"a Snakefile of {count:,} rules"
        for name, seconds in zip(snakefiles.SETTINGS, theirs, strict=True):
            yield against(site, work, f"Snakemake's Slurm plugin {name}", ours, seconds, under=1)
        yield Line("the same, with `linger`", "s", lingering, theirs[-1], under=1)
