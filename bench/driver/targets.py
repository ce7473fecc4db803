"""The project's speed targets, judged against a run. One that was not measured is left out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional

from .contenders import MPIS
from .results import (
    CLUSTER,
    CROWDS,
    GUEST,
    HPCC_TESTS,
    MATCH_TESTS,
    METRICS,
    NODE,
    POLLING_TESTS,
    PROGRAM_TESTS,
    TCP,
    WINDOW_TESTS,
    Point,
    Results,
    among,
)
from .sizes import KIB, MIB, show_size

OWN = ", to the MPI's own transport"


@dataclass
class Verdict:
    target: str
    bound: str
    ratio: float
    worst_at: str  # of a target over many points
    points: int
    points_met: int
    met: bool


def show_point(point: Point) -> str:
    title = METRICS[point.test].title
    if point.test.startswith("match"):
        return f"{title}, {point.size:,}"
    return (
        f"{title}, {show_size(point.size)}"
        if point.size and point.test not in POLLING_TESTS
        else title
    )


class Judge:
    def __init__(self, results: Results) -> None:
        self.results = results
        self.verdicts: list[Verdict] = []

    def rule(self, target: str, limit: float, ratios: dict[Point, Optional[float]]) -> None:
        """A time may be at most the limit, and anything else must be at least the limit."""
        known = {point: ratio for point, ratio in ratios.items() if ratio is not None}
        if not known:
            return
        at_most = METRICS[next(iter(known)).test].lower_is_better
        worst = (max if at_most else min)(known, key=known.__getitem__)
        met = sum(ratio <= limit if at_most else ratio >= limit for ratio in known.values())
        bound = f"at {'most' if at_most else 'least'} {limit:g}"
        where = show_point(worst) if len(known) > 1 else ""
        self.verdicts.append(
            Verdict(target, bound, known[worst], where, len(known), met, met == len(known))
        )

    def against(
        self,
        target: str,
        limit: float,
        points: list[Point],
        rivals: Optional[list[str]] = None,
        place: str = NODE,
        ours: str = "",
    ) -> None:
        rivals = rivals or self.results.peers(place)
        ours = ours or self.results.sluice
        self.rule(target, limit, {p: self.results.ratio(place, ours, rivals, p) for p in points})

    def span(self, test: str, first: int, last: int) -> list[Point]:
        points = self.results.points(NODE, self.results.sluice, test)
        return [point for point in points if first <= point.size <= last]

    def point_to_point(self) -> None:
        self.against("8 B latency", 0.85, [Point("latency", 8)])
        self.against("1 KiB latency", 0.8, [Point("latency", KIB)])
        self.against("64 KiB latency", 0.85, [Point("latency", 64 * KIB)])
        self.against("8 B message rate", 1.4, [Point("rate", 8)])
        self.against("Rate, 16 B to 8 KiB", 1.1, self.span("rate", 16, 8 * KIB))
        self.against("Bandwidth, 64 KiB to 4 MiB", 2, self.span("bandwidth", 64 * KIB, 4 * MIB))
        self.against("Two-way bandwidth, 1 MiB", 1.2, [Point("bibw", MIB)])
        self.against("Strided 1 MiB, by block", 1, self.span("strided", 1, MIB))
        ucx = ["openmpi5-ucx"]
        self.against("8 B latency, to UCX", 1, [Point("latency", 8)], ucx)
        self.against("8 B message rate, to UCX", 1, [Point("rate", 8)], ucx)
        self.against("Latency, every size", 1.05, self.span("latency", 1, 64 * MIB))
        self.against("Bandwidth, every size", 0.95, self.span("bandwidth", 1, 64 * MIB))
        for test, limit in (("touched-latency", 1.05), ("touched-bandwidth", 0.95)):
            self.against(f"{METRICS[test].title}, every size", limit, self.span(test, 1, 64 * MIB))
            target = f"{METRICS[test].title}, from 64 KiB"
            self.against(target, 1, self.span(test, 64 * KIB, 64 * MIB))

    def gpu(self) -> None:
        self.against("GPU: 8 B latency", 1, [Point("gpu-latency", 8)])
        self.against("GPU: bandwidth from 1 MiB", 1, self.span("gpu-bandwidth", MIB, 1024 * MIB))

    def matching(self) -> None:
        results = self.results
        for test in MATCH_TESTS:
            few, many = (results.median(NODE, results.sluice, Point(test, n)) for n in (200, 20000))
            point = Point(test, 20000)
            growth = many / few if few and many else None
            self.rule(f"{show_point(point)}, to our own 200", 1.5, {point: growth})
            both = self.span(test, 200, 20000)
            self.against(f"{METRICS[test].title}, to UCX", 0.9, both, ["openmpi5-ucx"])

    def polling_and_windows(self) -> None:
        own = [self.results.mpi]
        self.against("Empty MPI_Iprobe", 1, [Point("empty-probe", 1)])
        for test, metric in WINDOW_TESTS.items():
            self.against(metric.title, 1, [Point(test, 8)])
        # At least 0.9 of the work.
        self.against(
            f"{METRICS['work-and-test'].title}{OWN}", 1.11, [Point("work-and-test", 1)], own
        )
        self.against(f"{METRICS['threads'].title}{OWN}", 1, [Point("threads", 3)], own)
        self.against(
            "Instructions of a send and a receive, to UCX",
            0.7,
            [Point("counted", 8)],
            ["openmpi5-ucx"],
        )

    def crowds(self) -> None:
        results, own, full = self.results, [self.results.mpi], CROWDS[-1]

        def ran(*tests: str) -> list[Point]:
            return results.points(NODE, results.sluice, *tests)

        self.against("A hop among 8 ranks", 1, ran(among("token", 8)))
        for title, test in (("All-to-all", "cold-alltoall"), ("Incast", "cold-incast")):
            points = ran(*(among(test, ranks) for ranks in CROWDS))
            self.against(f"{title} in a crowd, from the start{OWN}", 1, points, own)
        for test, limit in (("first-contact", 1.5), ("start", 1), ("absent", 1.2)):
            name = among(test, full)
            self.against(f"{METRICS[name].title}{OWN}", limit, ran(name), own)
        for point in ran(among("absent", full)):
            idle = Point(among("absent-idle", full), point.size)
            busy, calm = (results.median(NODE, results.sluice, p) for p in (point, idle))
            self.rule(
                "The same, to our own with no sends waiting",
                1.2,
                {point: busy / calm if busy and calm else None},
            )
        gained = {p: results.median(NODE, results.sluice, p) for p in ran(among("memory", full))}
        self.rule(f"MiB that a rank gains among {full}", 4, gained)

    def other_hosts(self) -> None:
        for mpi in ("mpich", "mvapich"):
            for title, test in (
                ("latency", "latency"),
                ("bandwidth", "bandwidth"),
                ("a hop among 8 ranks", among("token", 8)),
            ):
                points = self.results.points(NODE, f"sluice-{mpi}", test)
                self.against(
                    f"Under {MPIS[mpi]}: {title}{OWN}", 1, points, [mpi], NODE, f"sluice-{mpi}"
                )

    def applications(self) -> None:
        results, place = self.results, self.results.main_place
        for test in ("halo", "alltoall", "allreduce"):
            points = results.points(place, results.sluice, test)
            target = f"{METRICS[test].title}{OWN}"
            self.against(target, 1, points, [results.mpi], place)
        for test in PROGRAM_TESTS:
            self.against(METRICS[test].title, 1, [Point(test, 0)])
        for test in HPCC_TESTS:
            target = f"{METRICS[test].title}{OWN}"
            self.against(target, 1, [Point(test, 0)], ["openmpi4"], place, "sluice-openmpi4")

    def tcp(self) -> None:
        self.against("TCP: 8 B latency", 0.95, [Point("latency", 8)], None, TCP)
        self.against("TCP: 8 B message rate", 1.5, [Point("rate", 8)], None, TCP)
        self.against("TCP: 1 MiB bandwidth", 1, [Point("bandwidth", MIB)], None, TCP)

    def verbs(self, place: str) -> None:
        latency, bandwidth, bare = [Point("latency", 8)], [Point("bandwidth", MIB)], ["perftest"]
        self.against("Verbs: 8 B latency", 0.85, latency, None, place)
        self.against("Verbs: 8 B latency, to ib_write_lat", 1.3, latency, bare, place)
        self.against("Verbs: 8 B message rate", 1, [Point("rate", 8)], None, place)
        self.against("Verbs: 1 MiB bandwidth", 1, bandwidth, None, place)
        self.against("Verbs: 1 MiB bandwidth, to ib_write_bw", 0.9, bandwidth, bare, place)


def judge(results: Results) -> list[Verdict]:
    court = Judge(results)
    court.point_to_point()
    court.gpu()
    court.matching()
    court.polling_and_windows()
    court.crowds()
    court.other_hosts()
    court.applications()
    court.tcp()
    court.verbs(GUEST)
    court.verbs(CLUSTER)
    return court.verdicts
