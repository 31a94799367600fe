"""What the scheduler carries to nodes that do not see remote_root, and what it brings back."""

import hashlib
import mmap
import os
import shutil
from contextlib import suppress
from typing import List, Mapping, NamedTuple, Optional, Sequence

from job_controller_agent.files import disks, pieces
from job_controller_agent.files.disks import has_content, matching, unlink, write_file
from job_controller_agent.files.programs import output_of
from job_controller_agent.files.records import joined, split
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.files.walking import FOLDER, LINK, kind_of, walk
from job_controller_agent.login.calls import LONG, operation
from job_controller_agent.login.left import make_writable
from job_controller_agent.node import continuing, spec
from job_controller_agent.node.changes import with_folders_above

SECRETS_ARCHIVE = "secrets/step.tar"
# Only this format keeps the fractions of a second in an mtime.
_TAR = ["env", "-u", "TAR_OPTIONS", "tar", "--format=posix", "--pax-option=delete=atime,delete=ctime"]
_TAR += ["--numeric-owner", "--force-local"]
_NOT_PACKED = ("try-", "results", "unpacking", SECRETS_ARCHIVE)
_LISTED = ("--no-recursion", "--null", "--verbatim-files-from", "--files-from=-")


class Parcel(NamedTuple):
    """A file or folder in a submission's folder."""

    name: str
    size: int


@operation("pack the step's inputs", LONG)
def pack_view(submission: str, name: str, mirror: str, patterns: Sequence[str]) -> Parcel:
    """All of the mirror, or of its files only those at or under a pattern."""
    return _pack(f"{submission}/{name}", mirror, patterns)


@operation("pack the image", LONG)
def pack_image(submission: str, stem: str, path: str) -> Optional[Parcel]:
    """None if the image is on CVMFS, or not on the login node."""
    image = os.path.expanduser(path) if path.startswith("~/") else path
    if image.startswith("/cvmfs/") or not os.path.exists(image):
        return None
    if os.path.isfile(image):
        unlink(f"{submission}/{stem}.sif")
        os.symlink(image, f"{submission}/{stem}.sif")
        return Parcel(f"{stem}.sif", os.path.getsize(image))
    times = sorted((name, status.st_ctime_ns) for name, status in walk(os.fsencode(image)))
    version = hashlib.sha256(repr(times).encode()).hexdigest()[:16]
    return _pack(f"{submission}/{stem}-{version}.tar", image, ())


@operation("pack the steps", LONG)
def pack_steps(submission: str, workspace_folder: str, first_tries: Mapping[str, int]) -> List[str]:
    """Takes the first try by job id, whose folder gets the live log. Returns the name of each job's file."""
    for job_id, first_try in first_tries.items():
        os.makedirs(f"{workspace_folder}/jobs/{job_id}/try-{first_try}", exist_ok=True)
        without = [f"--exclude=jobs/{job_id}/{start}*" for start in _NOT_PACKED]
        file, job = f"{submission}/step-{job_id}.tar", f"{workspace_folder}/jobs/{job_id}"
        secrets = [path for path in matching(job, "secrets/*") if path != f"{job}/{SECRETS_ARCHIVE}"]
        os.makedirs(f"{job}/secrets", exist_ok=True)
        if secrets:
            # It goes when they do. The submission's folder may stay for its other jobs.
            os.symlink(f"{job}/{SECRETS_ARCHIVE}", file)
        output_of(*_TAR, "-cf", file, "-C", workspace_folder, "--anchored", *without, f"jobs/{job_id}")
        for path in secrets:
            remove_tree(path)
        names = _to_continue_from(job, first_try)
        if names:
            output_of(*_TAR, "-rSf", file, "-C", workspace_folder, *_LISTED, stdin=joined(names))
    return [f"step-{job_id}.tar" for job_id in first_tries]


def _to_continue_from(job: str, first_try: int) -> List[bytes]:
    """What the step needs of its earlier tries."""
    step = spec.read(spec.StepSpec(), job)
    if not (step and step.continue_from):
        return []
    tries = continuing.earlier_tries(job, first_try)
    paths = list(filter(None, [continuing.last_log(tries)]))
    saved = continuing.last_saved(tries, step.continue_from)
    if saved:
        written = with_folders_above(b"./" + path for path in saved.written)
        paths += [f"{saved.folder}/receipt", *(f"{saved.folder}/out{os.fsdecode(x[1:])}" for x in written)]
    return [os.fsencode(os.path.relpath(path, f"{job}/../..")) for path in paths]


@operation("unpack the results", LONG)
def unpack_results(output_files: Mapping[str, str]) -> List[str]:
    """Takes the scheduler's output file by job folder. Returns for each what keeps its results packed."""
    problems = []
    for job, output_file in output_files.items():
        with suppress(OSError, ValueError):  # an empty file cannot be mapped
            _take_streamed_results(job, output_file)
        problems.append(_unpack_into_tries(job, output_file) if has_content(f"{job}/results.tar") else "")
    return problems


def _pack(file: str, folder: str, patterns: Sequence[str]) -> Parcel:
    """Another submission's file of that name serves too."""
    submission, name = os.path.split(file)
    for other in matching(os.path.dirname(submission), f"*/{name}"):
        with suppress(OSError):
            os.link(other, file)
    if not os.path.exists(file):
        if patterns:
            _pack_some(f"{file}.part", folder, patterns)
        else:
            output_of(*_TAR, "-cSf", f"{file}.part", "-C", folder, ".")
        os.rename(f"{file}.part", file)
    return Parcel(name, os.path.getsize(file))


def _pack_some(file: str, mirror: str, patterns: Sequence[str]) -> None:
    """The other files are listed in `.job-controller`, and the node gives each a stand-in."""
    # A pattern means what it does to find, which also knows escapes and classes.
    tests = [word for each in patterns for word in ("-o", "-path", f"./{each}", "-o", "-path", f"./{each}/*")]
    chosen = set(split(output_of("find", "-P", ".", "(", "-false", *tests, ")", "-print0", cwd=mirror)))
    packed, others, work = [b"."], [], os.fsencode(f"{file}.work/")
    for name, status in sorted(walk(os.fsencode(mirror)), key=lambda found: found[0].split(b"/")):
        path = b"./" + name
        if path in chosen or kind_of(status) in (FOLDER, LINK):
            packed.append(path)
        else:
            others.append(b"f %d %d %s" % (status.st_size, status.st_mtime_ns, path))
    output_of(*_TAR, "-cSf", file, "-C", mirror, *_LISTED, stdin=joined(packed))
    if others:
        os.makedirs(work, exist_ok=True)
        write_file(work + b".job-controller", joined(others))
        output_of(*_TAR, "-rf", file, "-C", work, "./.job-controller")
        remove_tree(work)


def _take_streamed_results(job: str, output_file: str) -> None:
    """A stopped job has nothing carried back, so it sends its results after a marker in its output."""
    marker = f"\n{spec.RESULTS_MARKER}\n".encode()
    with open(output_file, "rb") as output:
        with mmap.mmap(output.fileno(), 0, access=mmap.ACCESS_READ) as content:
            start = 0 if content[: len(marker) - 1] == marker[1:] else content.find(marker) + 1 or None
        if start is None:
            return
        if not has_content(f"{job}/results.tar"):
            output.seek(start + len(marker) - 1)
            with open(f"{job}/results.part", "wb") as part:
                shutil.copyfileobj(output, part)
            os.rename(f"{job}/results.part", f"{job}/results.tar")
    os.truncate(output_file, start)


def _unpack_into_tries(job: str, output_file: str) -> str:
    """An earlier call may still be at work, so each part arrives by a rename, and the receipt last."""
    passing, results = f"{job}/unpacking.{os.urandom(6).hex()}", f"{job}/results.tar"
    os.mkdir(passing)
    try:
        try:
            output_of(*_TAR, "-xpf", results, "-C", passing, "--no-same-owner", "--delay-directory-restore")
            pieces.join(passing)
        except OSError as error:
            for words in map(os.strerror, disks.NO_ROOM):
                if words in str(error):
                    return words
            with suppress(OSError):
                os.rename(results, f"{job}/results-cut-short.tar")
                note = f"job-controller: its results arrived cut short, as {job}/results-cut-short.tar\n"
                write_file(output_file, note, "ab")
            return ""
        disks.give_group_of(job, disks.paths_in(passing))
        for source in filter(disks.is_plain_folder, matching(passing, "try-*")):
            target = f"{job}/{os.path.basename(source)}"
            os.makedirs(target, exist_ok=True)
            if disks.is_plain_folder(f"{source}/out"):
                make_writable(os.fsencode(f"{source}/out"))
            for part in ("out", "log", "receipt"):
                is_real = os.path.exists(f"{source}/{part}") and not os.path.islink(f"{source}/{part}")
                if is_real and not os.path.isdir(f"{target}/{part}"):
                    os.rename(f"{source}/{part}", f"{target}/{part}")
        unlink(results)
        return ""
    finally:
        remove_tree(passing)
