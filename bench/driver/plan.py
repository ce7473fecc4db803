"""Turns the chosen sections into the commands of each round."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import shlex
import shutil
from dataclasses import dataclass
from typing import Callable, Optional

from . import contenders, parsers, toolbox
from .contenders import Contender
from .results import (
    CLUSTER,
    CROWDS,
    GPU_TESTS,
    GUEST,
    HPCC_TESTS,
    MATCH_TESTS,
    NODE,
    TCP,
    WINDOW_TESTS,
    Point,
    among,
)
from .sizes import KIB, MIB, doublings

GUEST_SLOWDOWN = 30
TCP_SLOWDOWN = 20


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
        doublings(1, 64 * MIB),
        [64 * KIB, MIB],
    ),
    "gpu": (
        GPU_TESTS,
        [8, 64, 512, 4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, *doublings(MIB, 64 * MIB)],
        [8, MIB, 16 * MIB],
    ),
}
MATCH_POINTS = [point for test in MATCH_TESTS for point in at(test, 200, 20000)]
STRIDED_POINTS = at("strided", 8, 64, KIB)
APP_POINTS = (
    at("halo", KIB, 64 * KIB) + at("alltoall", KIB, 256 * KIB) + at("allreduce", 8, 64 * KIB, MIB)
)
WINDOW_POINTS = [Point(test, 8) for test in WINDOW_TESTS]
# Each list is a launch of its own, since a cold test must be a job's first.
COLD_LAUNCHES = [
    at(test, size) for test in ("cold-alltoall", "cold-incast") for size in (8, 8 * KIB, 200000)
]
FULL_NODE_LAUNCHES = [
    at("first-contact", 8) + at("start", 8),
    at("memory", 8 * KIB),
    at("absent-idle", 8 * KIB) + at("absent", 8 * KIB),
]
HOST_POINTS = at("latency", 8, KIB, 64 * KIB) + at("bandwidth", 8, MIB)
NETWORK_POINTS = at("latency", 8) + at("bandwidth", 8, MIB)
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
    placed: bool = True  # its figures depend on where the hypervisor has put the two cores


class Planner:
    def __init__(self, options: argparse.Namespace, tools: toolbox.Toolbox) -> None:
        self.options = options
        self.tools = tools
        self.hosts: list[str] = options.hosts
        self.ours = [contenders.sluice(tools.mpi)]
        self.ours += [contenders.trial(tools.mpi, settings) for settings in options.trials]
        if options.gpu:
            self.ours = [contenders.with_cuda(who) for who in self.ours]
        on_node = contenders.GPU_PEERS if options.gpu else contenders.NODE_PEERS
        self.peers = self.chosen(contenders.CLUSTER_PEERS if self.hosts else on_node)

    def chosen(self, peers: list[Contender]) -> list[Contender]:
        wanted = self.options.peers or contenders.PEER_NAMES
        return [p for p in peers if p.name in wanted and p.mpi in ["", *self.tools.mpis]]

    def with_and_without(self, mpi: str) -> list[Contender]:
        own = [peer for peer in self.peers if peer.name == mpi]
        return [contenders.sluice(mpi), *own] if own else []

    def launch(
        self, contender: Contender, ranks: int, program: list[str], *env: str, bound: bool = True
    ) -> str:
        settings = [*contender.env, *env]
        words = [*toolbox.launcher(contender.mpi, ranks, self.hosts[:ranks]), "--bind-to"]
        core = "core:overload-allowed" if "openmpi" in contender.mpi else "core"
        words.append(core if bound else "none")
        if contender.on_sluice:
            settings.append(f"SLUICE_STATS={self.tools.dir}/stats")
            words = [str(self.tools.sluice_run), "--all-traffic", *words]
        return shlex.join(["env", *settings, *words, *program])

    def program(self, who: Contender, points: list[Point], milliseconds: int = 0) -> list[str]:
        words = [str(self.tools.mpibench(who.mpi)), str(milliseconds or self.options.time)]
        return words + [f"{test}:{size}" for test, size in points]

    def mpibench(self, who: Contender, points: list[Point], ranks: int, guest: bool = False) -> Job:
        program = self.program(who, points, self.options.time * (GUEST_SLOWDOWN if guest else 1))
        env = ["SLUICE_DEVICES=verbs"] if guest and who.on_sluice else []
        command = self.launch(who, ranks, program, *env)
        narrowed = functools.partial(self.mpibench, who, ranks=ranks, guest=guest)
        return Job(who, points, command, parsers.mpibench, guest, narrowed, not self.options.gpu)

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
            add(self.ours + self.peers, NETWORK_POINTS)
        if "hosts" in sections:
            for mpi in self.tools.mpis:
                every_size = [p for p in self.sweep_points() if p.test in ("latency", "bandwidth")]
                add(
                    self.with_and_without(mpi),
                    ([] if "openmpi" in mpi else every_size) + HOST_POINTS,
                )
        if "apps" in sections:
            add(self.ours + self.with_and_without(self.tools.mpi), APP_POINTS, self.options.ranks)
        if "strided" in sections:
            add(self.ours + self.peers, STRIDED_POINTS)
        if "polling" in sections:
            add(self.ours + self.peers, at("empty-probe", 1))
            add(self.with_own_transport(), at("work-and-test", 1))
        if "windows" in sections:
            add(self.ours + self.peers, WINDOW_POINTS)
        # Last, because long queues leave an MPI's free lists scattered.
        if "match" in sections:
            add(self.ours + self.peers, MATCH_POINTS)
        return [self.mpibench(who, points, ranks) for (who, ranks), points in launches.items()]

    def with_own_transport(self) -> list[Contender]:
        return self.ours + self.with_and_without(self.tools.mpi)[1:]

    def crowd(self, who: Contender, points: list[Point], ranks: int) -> Job:
        """Unbound, as the launchers leave more ranks than cores."""
        command = self.launch(
            who, ranks, self.program(who, points, 5 * self.options.time), bound=False
        )
        named = [Point(among(test, ranks), size) for test, size in points]
        return Job(
            who,
            named,
            command,
            functools.partial(parsers.crowd, ranks),
            ranks > CROWDS[0],
            placed=False,
        )

    def crowd_jobs(self) -> list[Job]:
        launches = [(points, ranks) for ranks in CROWDS for points in COLD_LAUNCHES]
        launches += [(points, CROWDS[-1]) for points in FULL_NODE_LAUNCHES]
        jobs = [
            self.crowd(who, *launch) for launch in launches for who in self.with_own_transport()
        ]
        everyone = [who for mpi in self.tools.mpis for who in self.with_and_without(mpi)]
        return jobs + [self.crowd(who, at("token", 8), CROWDS[0]) for who in everyone]

    def thread_jobs(self) -> list[Job]:
        """Apart, since MPI_THREAD_MULTIPLE slows all else."""
        return [self.mpibench(who, at("threads", 3), 2) for who in self.with_own_transport()]

    def open_mpis(self, section: str) -> list[Contender]:
        if "openmpi" in self.tools.mpi and not self.hosts:
            return self.ours + [peer for peer in self.peers if peer.mpi == self.tools.mpi]
        toolbox.note(f"skipping {section}: it runs on this machine, under Open MPI")
        return []

    def counted_jobs(self) -> list[Job]:
        points = at("counted", 8)
        counter = ["valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null"]
        counter += ["--collect-atstart=no", "--toggle-collect=counted_call"]
        return [
            Job(
                who,
                points,
                self.launch(who, 2, counter + self.program(who, points)),
                parsers.counted,
                True,
                placed=False,
            )
            for who in self.open_mpis("counted")
        ]

    def program_jobs(self) -> list[Job]:
        everyone, inputs = self.open_mpis("programs"), toolbox.SOURCE_DIR / "bench"
        if not everyone or not shutil.which("lmp") or not shutil.which("gmx_mpi"):
            toolbox.note("skipping programs: they need Open MPI, lmp and gmx_mpi")
            return []
        self.tools.prepare_water(inputs / "water.mdp")
        runs = {
            "lammps": (["lmp", "-log", "none", "-in", str(inputs / "melt.in")], parsers.lammps),
            "gromacs": (
                "gmx_mpi -quiet -nobackup mdrun -s water -ntomp 1 -noconfout -notunepme".split(),
                parsers.gromacs,
            ),
        }
        on_mpi = ["env", toolbox.preload(self.tools.mpi)]
        return [
            Job(who, at(test, 0), self.launch(who, 2, on_mpi + words), parse)
            for test, (words, parse) in runs.items()
            for who in everyone
        ]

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

    def tcp_jobs(self) -> list[Job]:
        devices = f"SLUICE_DEVICES={'tcp' if self.hosts else 'tcp:lo'}"
        ours = [dataclasses.replace(who, env=(devices, *who.env)) for who in self.ours]
        sizes = self.options.sizes or []
        points = list(
            dict.fromkeys(NETWORK_POINTS + at("latency", *sizes) + at("bandwidth", *sizes))
        )
        everyone = ours + self.chosen(contenders.tcp_peers(not self.hosts))
        milliseconds = self.options.time * TCP_SLOWDOWN
        return [
            Job(
                who,
                points,
                self.launch(who, 2, self.program(who, points, milliseconds)),
                parsers.mpibench,
                placed=not self.hosts,
            )
            for who in everyone
        ]

    def jobs(self) -> dict[str, list[Job]]:
        """The jobs of one round, by the place where they run."""
        sections = self.options.sections
        main = self.mpibench_jobs()
        main += self.thread_jobs() if "polling" in sections else []
        main += self.crowd_jobs() if "crowd" in sections and not self.hosts else []
        main += self.counted_jobs() if "counted" in sections else []
        main += self.program_jobs() if "programs" in sections else []
        main += self.osu_jobs() if "osu" in sections else []
        main += self.hpcc_jobs() if "hpcc" in sections else []
        guest = []
        if "verbs" in sections and self.hosts:
            main += self.perftest_jobs()
        elif "verbs" in sections:
            everyone = self.ours + self.chosen(contenders.GUEST_PEERS)
            guest = [self.mpibench(who, NETWORK_POINTS, 2, guest=True) for who in everyone]
            guest += self.perftest_jobs()
        tcp = self.tcp_jobs() if "tcp" in sections else []
        return {CLUSTER if self.hosts else NODE: main, TCP: tcp, GUEST: guest}
