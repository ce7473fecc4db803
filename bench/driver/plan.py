"""Turns the chosen sections into the commands of each round."""

from __future__ import annotations

import argparse
import functools
import shlex
import shutil
from dataclasses import dataclass
from typing import Callable, Optional

from . import contenders, parsers, toolbox
from .contenders import Contender
from .results import CLUSTER, GUEST, HPCC_TESTS, MATCH_TESTS, NODE, Point
from .sizes import KIB, MIB, doublings

GUEST_SLOWDOWN = 30


def at(test: str, *sizes: int) -> list[Point]:
    return [Point(test, size) for size in sizes]


# For each section: its tests, their sizes, and the sizes of a quick run.
SWEEPS = {
    "latency": (["latency"], doublings(1, 64 * MIB), [8, KIB, 64 * KIB]),
    "bandwidth": (["bandwidth"], doublings(1, 64 * MIB), [64 * KIB, MIB, 4 * MIB]),
    "rate": (["bandwidth"], doublings(1, 4 * MIB), [8]),
    "bibw": (["bibw"], doublings(1, 4 * MIB), [MIB]),
    "touched": (
        ["touched-latency", "touched-bandwidth"],
        [8, KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB],
        [64 * KIB, MIB],
    ),
}
MATCH_POINTS = [point for test in MATCH_TESTS for point in at(test, 200, 20000)]
STRIDED_POINTS = at("strided", 8, 64, KIB)
APP_POINTS = (
    at("halo", KIB, 64 * KIB) + at("alltoall", KIB, 256 * KIB) + at("allreduce", 8, 64 * KIB, MIB)
)
HOST_POINTS = at("latency", 8, KIB, 64 * KIB) + at("bandwidth", 8, MIB)
VERBS_POINTS = at("latency", 8) + at("bandwidth", 8, MIB)
OSU_POINTS = at("osu_latency", 8) + at("osu_mbw_mr", 8) + at("osu_bw", MIB) + at("osu_bibw", MIB)


@dataclass
class Job:
    """One launch. Its command is a line for bash, run in the work folder."""

    contender: Contender
    points: list[Point]
    command: str
    parse: Callable[[str], parsers.Figures]
    slow: bool = False  # runs in every other round only
    narrowed: Optional[Callable[[list[Point]], Job]] = None  # the same, on fewer points


class Planner:
    def __init__(self, options: argparse.Namespace, tools: toolbox.Toolbox) -> None:
        self.options = options
        self.tools = tools
        self.hosts: list[str] = options.hosts
        self.ours = [contenders.sluice(tools.mpi)]
        self.ours += [contenders.trial(tools.mpi, settings) for settings in options.trials]
        self.peers = self.chosen(contenders.CLUSTER_PEERS if self.hosts else contenders.NODE_PEERS)

    def chosen(self, peers: list[Contender]) -> list[Contender]:
        wanted = self.options.peers or contenders.PEER_NAMES
        return [p for p in peers if p.name in wanted and p.mpi in ["", *self.tools.mpis]]

    def with_and_without(self, mpi: str) -> list[Contender]:
        own = [peer for peer in self.peers if peer.name == mpi]
        return [contenders.sluice(mpi), *own] if own else []

    def launch(self, contender: Contender, ranks: int, program: list[str], *env: str) -> str:
        settings = [*contender.env, *env]
        words = [*toolbox.launcher(contender.mpi, ranks, self.hosts[:ranks]), "--bind-to"]
        words.append("core:overload-allowed" if "openmpi" in contender.mpi else "core")
        if contender.on_sluice:
            settings.append(f"SLUICE_STATS={self.tools.dir}/stats")
            words = [str(self.tools.sluice_run), "--all-traffic", *words]
        return shlex.join(["env", *settings, *words, *program])

    def mpibench(self, who: Contender, points: list[Point], ranks: int, guest: bool = False) -> Job:
        milliseconds = self.options.time * (GUEST_SLOWDOWN if guest else 1)
        program = [str(self.tools.mpibench(who.mpi)), str(milliseconds)]
        program += [f"{test}:{size}" for test, size in points]
        env = ["SLUICE_DEVICES=verbs"] if guest and who.on_sluice else []
        command = self.launch(who, ranks, program, *env)
        narrowed = functools.partial(self.mpibench, who, ranks=ranks, guest=guest)
        return Job(who, points, command, parsers.mpibench, guest, narrowed)

    def sweep_points(self) -> list[Point]:
        return [
            Point(test, size)
            for section, (tests, sizes, quick_sizes) in SWEEPS.items()
            if section in self.options.sections
            for test in tests
            for size in self.options.sizes or (quick_sizes if self.options.quick else sizes)
        ]

    def mpibench_jobs(self) -> list[Job]:
        """All that a contender runs on the same number of ranks shares one launch."""
        sections = self.options.sections
        launches: dict[tuple[Contender, int], list[Point]] = {}

        def add(group: list[Contender], points: list[Point], ranks: int = 2) -> None:
            for contender in group if points else []:
                planned = launches.setdefault((contender, ranks), [])
                planned += [point for point in dict.fromkeys(points) if point not in planned]

        add(self.ours + self.peers, self.sweep_points())
        if "verbs" in sections and self.hosts:
            add(self.ours + self.peers, VERBS_POINTS)
        if "hosts" in sections:
            for mpi in self.tools.mpis:
                add(self.with_and_without(mpi), HOST_POINTS)
        if "apps" in sections:
            add(self.ours + self.with_and_without(self.tools.mpi), APP_POINTS, self.options.ranks)
        if "strided" in sections:
            add(self.ours + self.peers, STRIDED_POINTS)
        # Last, because long queues leave an MPI's free lists scattered.
        if "match" in sections:
            add(self.ours + self.peers, MATCH_POINTS)
        return [self.mpibench(who, points, ranks) for (who, ranks), points in launches.items()]

    def osu_jobs(self) -> list[Job]:
        jobs = []
        for point in OSU_POINTS:
            for who in self.with_and_without("mvapich") + self.with_and_without("mpich"):
                if program := toolbox.osu_program(who.mpi, point.test):
                    sizes = ["-m", f"{point.size}:{point.size}"]
                    command = self.launch(who, 2, program + sizes)
                    parse = functools.partial(parsers.osu, point)
                    jobs.append(Job(who, [point], command, parse, slow=True))
        if not jobs:
            toolbox.note("skipping osu: its binaries come with MVAPICH, which is not in this run")
        return jobs

    def hpcc_jobs(self) -> list[Job]:
        pair = self.with_and_without("openmpi4")
        if not pair or not shutil.which("hpcc"):
            toolbox.note("skipping hpcc: it needs the hpcc program and the system's Open MPI")
            return []
        ranks = self.options.ranks
        rows = max(p for p in range(1, ranks + 1) if ranks % p == 0 and p * p <= ranks)
        template = (toolbox.SOURCE_DIR / "bench/hpccinf.in").read_text()
        grid = {"order": int(700 * ranks**0.5), "rows": rows, "columns": ranks // rows}
        (self.tools.dir / "hpccinf.txt").write_text(template.format(**grid))
        points = [Point(test, 0) for test in HPCC_TESTS]
        script = "rm -f hpccoutf.txt; {} && cat hpccoutf.txt"
        commands = [script.format(self.launch(who, ranks, ["hpcc"])) for who in pair]
        return [Job(w, points, c, parsers.hpcc, slow=True) for w, c in zip(pair, commands)]

    def perftest(self, point: Point) -> Job:
        if point.test == "latency":
            program = ["ib_write_lat", "-n", "5000"]
        else:
            program = ["ib_write_bw", "-D", "3"] if self.hosts else ["ib_write_bw", "-n", "32"]
        program += ["-F", "-s", str(point.size)]
        if self.hosts:
            server, client = (toolbox.launcher(self.tools.mpi, 1, [h]) for h in self.hosts[:2])
            address = self.hosts[0].rpartition("@")[2]
        else:
            server, client, address = ["taskset", "-c", "0"], ["taskset", "-c", "1"], "127.0.0.1"
            program += ["-x", "1"]
        # The client gives up at once if the server is not listening yet.
        command = (
            f"{shlex.join(server + program)} >/dev/null & "
            f"for _ in {{1..10}}; do sleep 0.5; {shlex.join([*client, *program, address])} "
            "&& break; done; kill $! 2>/dev/null; wait"
        )
        parse = functools.partial(parsers.perftest, point)
        return Job(contenders.PERFTEST, [point], command, parse, slow=True)

    def perftest_jobs(self) -> list[Job]:
        if not self.chosen([contenders.PERFTEST]) or not shutil.which("ib_write_lat"):
            return []
        return [self.perftest(Point("latency", 8)), self.perftest(Point("bandwidth", MIB))]

    def jobs(self) -> dict[str, list[Job]]:
        """The jobs of one round, by the place where they run."""
        sections = self.options.sections
        main = self.mpibench_jobs()
        main += self.osu_jobs() if "osu" in sections else []
        main += self.hpcc_jobs() if "hpcc" in sections else []
        guest = []
        if "verbs" in sections and self.hosts:
            main += self.perftest_jobs()
        elif "verbs" in sections:
            everyone = self.ours + self.chosen(contenders.GUEST_PEERS)
            guest = [self.mpibench(who, VERBS_POINTS, 2, guest=True) for who in everyone]
            guest += self.perftest_jobs()
        return {CLUSTER if self.hosts else NODE: main, GUEST: guest}
