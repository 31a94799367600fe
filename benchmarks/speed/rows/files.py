"""The rows about many files and large ones."""

import itertools
import json
import re
import shutil
import time

from benchmarks.speed import floor, product, usage, work
from benchmarks.speed.sampling import WrongResult, alternate
from benchmarks.speed.site import THROUGH_RELAY
from benchmarks.speed.table import Line

STAGE = 16
FILES_PER_FOLDER = 250


def _filled_folder(site, count):
    full = site.local_folder()
    for number in range(count):
        folder = full / f"data-{number // FILES_PER_FOLDER}"
        folder.mkdir(exist_ok=True)
        (folder / f"{number}.txt").write_text(f"input {number}\n")
    return full


def first_staging(site, repeats):
    count = site.scaled(50_000)
    full = _filled_folder(site, count)

    def first_step():
        site.settle()
        with product.serve(site) as server:
            began = time.monotonic()
            job = server.submit(full, "printf '%s\\n' data-*/* | wc -l")
            server.await_state([job])
            seconds, log = time.monotonic() - began, server.log(job)
        if str(count) not in re.findall(r"\d+", log):
            raise WrongResult(f"the step did not see {count} files:\n{log}")
        return seconds

    ours, bare = alternate(repeats, first_step, lambda: floor.time_upload(site, full))
    title = f"first staging of {count:,} files, and one step on them, against `rsync -a`"
    yield Line(title, "s", ours, bare, at_most=1.8)


def resuming(site, repeats):
    """The files are inputs, so the project and the workspace each have them all."""
    count, project = site.scaled(200_000), site.local_folder()
    _filled_folder(site, count).rename(project / "data")
    steps = [
        {"name": name, "environment": work.IMAGE, "commands": [command]}
        for name, command in (("first", "cat data/data-0/* > first"), ("second", "wc first > second"))
    ]
    workflow = {"type": "serial", "specification": {"steps": steps}}
    (project / "reana.yaml").write_text(
        json.dumps({"inputs": {"directories": ["data"]}, "workflow": workflow})
    )
    config, peaks = site.write_config(), []
    run = [*product.COMMAND, "run", project, "--config", config, "--workspace", site.local_folder()]
    usage.run(run)
    usage.run([*run, "--resume"])  # inputs that were still fresh in the first run are read once more

    def resume():
        seconds, peak, printed = usage.run([*run, "--resume"])
        if "2 of them before it was resumed" not in printed:
            raise WrongResult(f"a step ran again:\n{printed}")
        peaks.append(peak / 1e6)
        return seconds

    site.settle()
    find = ["find", project / "data", "-fprintf", "/dev/null", r"%p %y %m %s %T@ %C@ %i\n"]
    ours, bare = alternate(repeats, resume, lambda: usage.run(find)[0])
    title = f"`--resume` with no change and {count:,} inputs"
    yield Line(f"{title}, against one `find -printf`", "s", ours, bare, at_most=10)
    yield Line(f"{title}: peak memory", "MB", peaks, under=300)


def full_workspace(site, repeats):
    count = site.scaled(20_000)
    full, empty = _filled_folder(site, count), site.local_folder()
    numbers = itertools.count(1)
    with product.serve(site) as server:

        def stage(workspace):
            site.settle()
            return server.time_steps(workspace, list(itertools.islice(numbers, STAGE)))

        stage(full)
        stage(empty)
        in_full, in_empty = alternate(repeats, lambda: stage(full), lambda: stage(empty))
    title = f"a later stage of {STAGE} steps in a workspace of {count:,} files, against an empty one"
    yield Line(title, "s", in_full, in_empty, at_most=1.5)


def large_result(site, repeats):
    mib = site.scaled(1024)
    command = f"dd if=/dev/urandom of=large bs={work.MIB} count={mib} iflag=fullblock"
    yield from _against_rsync(site, repeats, f"a result of {mib:,} MiB", command, 1, 1.3)


def small_results(site, repeats):
    count = site.scaled(20_000)
    command = f"for ((n = 0; n < {count}; n++)); do echo result $n > $n; done"
    yield from _against_rsync(site, repeats, f"{count:,} small results", command, count, 1.7)


def appended_input(site, repeats):
    mib, workspace, shares = site.scaled(1024), site.local_folder(), []
    path, relay = workspace / "input", site.lab.relay
    work.append_random(path, mib)
    with product.serve(site, host=THROUGH_RELAY) as server:
        server.await_state([server.submit(workspace, "test -s input")])
        for _ in range(repeats):
            work.append_random(path, 1)
            relay.reset_counts()
            job = server.submit(workspace, "md5sum input")
            server.await_state([job])
            shares.append(100 * (relay.bytes_up + relay.bytes_down) / path.stat().st_size)
            work.check_checksum(server.log(job), [path])
    yield Line(f"traffic for an input of {mib:,} MiB with 1 MiB appended, of its size", "%", shares, under=2)


def _against_rsync(site, repeats, title, command, file_count, at_most):
    """A Yadage step writes in its workdir, on the shared disk. A serial one writes on the node's."""
    for place, fields in (("in the step's workdir", {"workdir": "results"}), ("with no workdir", {})):
        ours, bare = [], []
        for _ in range(repeats):
            workspace = site.local_folder()
            ours.append(_time_way_back(site, workspace, command, file_count, fields))
            bare.append(floor.time_rsync(site, workspace / "results"))
            shutil.rmtree(workspace)
        yield Line(f"{title} {place}, against `rsync -a` and a sync", "s", ours, bare, at_most=at_most)


def _time_way_back(site, workspace, command, file_count, fields):
    """Seconds from the end of the step's command to `finished`. The lab shares this machine's clock."""
    site.settle()
    summing_up = 'printf "%s\\n" * | xargs cat | md5sum && echo "ended at $EPOCHREALTIME"'
    with product.serve(site) as server:
        job = server.submit(
            workspace, f"mkdir -p results && cd results && {command} && {summing_up}", **fields
        )
        server.await_state([job])
        finished = time.time()
        log = server.log(job)
    results = sorted((workspace / "results").iterdir())
    if len(results) != file_count:
        raise WrongResult(f"{len(results)} of {file_count} results came back")
    work.check_checksum(log, results)
    return finished - float(re.search(r"ended at (\d+\.\d+)", log)[1])
