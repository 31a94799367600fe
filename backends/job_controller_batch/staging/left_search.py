"""Finds left results on the cluster by their placeholders alone, so that it works beside any controller."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from job_controller.leaving import Placeholders
from job_controller_batch.cluster import Cluster
from job_controller_batch.login_node.left import MIRRORED, PARKED, checksum_files, list_left


def lost_results(cluster: Cluster, wanted: Placeholders) -> set[bytes]:
    lost: set[bytes] = set()
    for folder, own in _by_folder(cluster, wanted):
        lost |= own.keys() - _places(cluster, folder, own, trust_paths=True).keys()
    return lost


def download_results(
    cluster: Cluster,
    wanted: Placeholders,
    target: Path,
    *,
    is_retry: bool,
    abandoned: Callable[[], bool],
    progress: Callable[[str], None],
) -> dict[bytes, bytes]:
    fetched: dict[bytes, bytes] = {}
    for folder, own in _by_folder(cluster, wanted):
        places, origin = _places(cluster, folder, own, trust_paths=not is_retry), os.path.basename(folder)
        cluster.rsync.download(
            folder,
            sorted(set(places.values())),
            str(target / origin),
            abandoned=abandoned,
            progress=progress,
            options=["--sparse"],
        )
        fetched |= {path: os.fsencode(origin) + b"/" + place for path, place in places.items()}
    return fetched


def _by_folder(cluster: Cluster, wanted: Placeholders) -> Iterator[tuple[str, Placeholders]]:
    for origin in sorted({each.origin for each in wanted.values()}):
        yield (
            cluster.layout.workspace(origin),
            {p: each for p, each in wanted.items() if each.origin == origin},
        )


def _places(cluster: Cluster, folder: str, wanted: Placeholders, *, trust_paths: bool) -> dict[bytes, bytes]:
    """For each that is there, its path under `folder`."""
    listing = list_left(cluster.shell, folder, with_mirror=True)
    places: dict[str, bytes] = {}
    for path, each in wanted.items():
        likely = [PARKED + each.sha256.encode(), *([MIRRORED + path] if trust_paths else [])]
        if there := [place for place in likely if place in listing and listing[place].size == each.size]:
            places.setdefault(each.sha256, there[0])
    # A placeholder that was moved since the last stage-in has its file at the old path.
    sizes = {each.size for each in wanted.values() if each.sha256 not in places}
    unexplained = listing.keys() - places.values()
    others = {p: listing[p].size for p in unexplained if p.startswith(MIRRORED) and listing[p].size in sizes}
    for place, sha256 in checksum_files(cluster.shell, folder, others).items():
        places.setdefault(sha256, place)
    return {path: places[each.sha256] for path, each in wanted.items() if each.sha256 in places}
