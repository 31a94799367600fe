"""Puts the cache's locks under contention, and kills their holders. See docs/reference/performance.md.

python benchmarks/locks.py [--seconds 600] [--folder DIR] [--client COMMAND]...
"""

import argparse
import fcntl
import json
import multiprocessing
import os
import random
import shlex
import signal
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from job_controller_agent.login.cache import Place
from job_controller_batch.agent_file import agent_file
from job_controller_batch.link.children import Process
from job_controller_batch.link.local import LocalLink
from job_controller_batch.link.login_scripts import SessionNeeds
from job_controller_batch.link.sessions import Sessions
from job_controller_batch.link.settings import LinkSettings
from job_controller_batch.link.transport import SESSION_COMMAND
from job_controller_batch.staging.cache.locks import Locks
from job_controller_slurm.backend import Slurm

LOCKS = [f"lock-{number}" for number in range(100)]
GROUPS = 3
RETRY_SECONDS = 0.04
STUCK_LEASES = 30
FORK = multiprocessing.get_context("fork")


class ClientLink(LocalLink):
    """Its sessions run on another machine, through a command such as `ssh HOST`."""

    def __init__(self, command):
        self._command = shlex.split(command)

    def open_stream(self):
        return Process([*self._command, SESSION_COMMAND], piped=True)


class Worker:
    """One group's process in one lane. Its counters outlive it, and have no lock for a kill to leave."""

    def __init__(self):
        self.rounds, self.holds, self.refusals, self.overlaps, self.holding = (
            FORK.RawValue("q") for _ in range(5)
        )
        self.process = None

    def start(self, work):
        self.holding.value = 0
        self.process = FORK.Process(target=work, args=(self,))
        self.process.start()
        os.setpgid(self.process.pid, self.process.pid)

    def kill(self):
        """Its shells too, which are in groups of their own, so that operations are cut short."""
        os.killpg(self.process.pid, signal.SIGSTOP)
        lists = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        for group in [
            *(int(child) for file in lists for child in file.read_text().split()),
            self.process.pid,
        ]:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
        self.process.join()


class Contest:
    def __init__(self, folder, options):
        self.folder, self.options = folder, options
        self.cache = f"{options.folder}/{folder.name}" if options.client else str(folder / "cache")
        self.lanes = [[Worker() for _ in range(GROUPS)] for _ in range(options.lanes)]
        self.workers = [(number, worker) for number, lane in enumerate(self.lanes) for worker in lane]
        self.kills = self.holders_killed = 0
        self.longest_round = 0.0
        (folder / "witness").mkdir()

    def run(self):
        began = time.monotonic()
        try:
            for number, worker in self.workers:
                worker.start(partial(self.work, number))
            stuck = self.watch(began + self.options.seconds)
        finally:
            for _, worker in self.workers:
                worker.kill()
        seconds = time.monotonic() - began
        return {
            "seconds": round(seconds, 1),
            "rounds": self.rounds(),
            "locks_held": sum(worker.holds.value for _, worker in self.workers),
            "refusals": sum(worker.refusals.value for _, worker in self.workers),
            "kills": self.kills,
            "kills_while_holding": self.holders_killed,
            "longest_round_seconds": round(self.longest_round, 2),
            "two_holders": sum(worker.overlaps.value for _, worker in self.workers),
            "deadlock": stuck or not self.hold_each(self.locks(), LOCKS, Worker()),
        }

    def rounds(self):
        return sum(map(rounds_of, self.lanes))

    def watch(self, end):
        """Kills workers until the time is up and enough rounds are done. True if a lane got stuck."""
        chance = random.Random(self.options.seed)
        progress = [(0, time.monotonic())] * len(self.lanes)
        next_kill = time.monotonic() + chance.expovariate(1 / self.options.kill_every)
        while (now := time.monotonic()) < end or self.rounds() < self.options.min_rounds:
            for number, lane in enumerate(self.lanes):
                rounds, since = progress[number]
                self.longest_round = max(self.longest_round, now - since)
                if rounds_of(lane) > rounds:
                    progress[number] = (rounds_of(lane), now)
            crashed = any(worker.process.exitcode is not None for _, worker in self.workers)
            if crashed or self.longest_round > STUCK_LEASES * self.options.lease:
                return True
            # Every other kill waits for a holder. The rest also hit those that take, break or free a lock.
            victims = [pair for pair in self.workers if self.kills % 2 or pair[1].holding.value]
            if now >= next_kill and victims:
                number, worker = chance.choice(victims)
                worker.kill()
                self.kills += 1
                self.holders_killed += worker.holding.value
                worker.start(partial(self.work, number))
                next_kill = now + chance.expovariate(1 / self.options.kill_every)
            time.sleep(0.02)
        return False

    def locks(self, group=0):
        needs = SessionNeeds(
            programs=(),
            remote_root="",
            container="none",
            variables=Slurm.variables,
            agent=agent_file(),
            agent_path="",
        )
        clients = self.options.client
        link = ClientLink(clients[group % len(clients)]) if clients else LocalLink()
        sessions = Sessions(link, LinkSettings(transport="local", command_timeout=120), needs)
        cache = SimpleNamespace(
            call=lambda function, *rest: sessions.call(function, Place(self.cache), *rest)
        )
        return Locks(cache, uuid.uuid4().hex, self.options.lease)

    def work(self, lane, worker):
        os.setpgid(0, 0)
        parent, locks = os.getppid(), self.locks(self.lanes[lane].index(worker))
        while os.getppid() == parent:
            if worker.rounds.value > rounds_of(self.lanes[lane]):
                time.sleep(0.01)
                continue
            chance = random.Random(f"{self.options.seed} {lane} {worker.rounds.value}")
            names = chance.sample(LOCKS, chance.choice((1, 1, 1, 2, 3)))
            random.SystemRandom().shuffle(names)  # each group in its own order, which invites a deadlock
            worker.rounds.value += self.hold_each(locks, names, worker)

    def hold_each(self, locks, names, worker):
        """As a controller does: take what is free, use it, let go, and only then wait for the rest."""
        silences = locks.silences()
        deadline = time.monotonic() + STUCK_LEASES * self.options.lease
        while names and time.monotonic() < deadline:
            with locks.holding(names, silences) as hold:
                if hold.names:
                    self.use(hold.names, worker)
            if names := [name for name in names if name not in hold.names]:
                worker.refusals.value += len(names)
                time.sleep(RETRY_SECONDS)
        return not names

    def use(self, names, worker):
        """The witness is the kernel's flock, which is independent of our lock and ends with a kill."""
        worker.holding.value = 1
        with ExitStack() as witnesses:
            for name in names:
                witness = witnesses.enter_context((self.folder / "witness" / name).open("w"))
                try:
                    fcntl.flock(witness, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    worker.overlaps.value += 1
            time.sleep(self.options.hold)
        worker.holds.value += len(names)
        worker.holding.value = 0


def rounds_of(lane):
    return min(worker.rounds.value for worker in lane)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--min-rounds", type=int, default=0, help="go on past --seconds until so many")
    parser.add_argument("--lanes", type=int, default=6, help="rounds that go on at once")
    parser.add_argument("--lease", type=float, default=3, help="seconds")
    parser.add_argument("--kill-every", type=float, default=5, help="mean seconds between kills")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", help="on the file system to try")
    parser.add_argument("--hold", type=float, default=0.005, help="seconds for which a lock is held")
    parser.add_argument(
        "--client",
        action="append",
        help="such as 'ssh HOST', once for each machine that shares --folder. The locks' files stay there",
    )
    options = parser.parse_args()
    if options.client and not options.folder:
        parser.error("--client needs --folder")
    with tempfile.TemporaryDirectory(
        prefix="locks-", dir=None if options.client else options.folder, ignore_cleanup_errors=True
    ) as folder:
        result = Contest(Path(folder).absolute(), options).run()
    print(json.dumps(result, indent=2))
    return 1 if result["two_holders"] or result["deadlock"] else 0


if __name__ == "__main__":
    sys.exit(main())
