"""The tables of a run, in Markdown that also reads well in a terminal."""

from __future__ import annotations

import math
import statistics
from typing import Iterator, Optional

from .contenders import MPIS
from .plan import HOST_POINTS, OSU_POINTS
from .results import (
    CROWD_TESTS,
    CROWDS,
    GPU_TESTS,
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
from .sizes import MIB, show_size
from .targets import Verdict, show_point

Row = list[str]


def figure(value: Optional[float]) -> str:
    """At least three digits, and no exponent."""
    if not value:
        return "-"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def table(title: str, head: Row, rows: list[Row], text_columns: int = 1) -> str:
    if not rows:
        return ""
    widths = [max(3, *map(len, column)) for column in zip(head, *rows)]
    rule = ["-" * (w - 1) + ("-" if i < text_columns else ":") for i, w in enumerate(widths)]

    def line(row: Row) -> str:
        cells = (
            cell.ljust(width) if i < text_columns else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths))
        )
        return "| " + " | ".join(cells) + " |\n"

    return f"### {title}\n\n" + "".join(map(line, [head, rule, *rows])) + "\n"


def show_ratio(ratio: Optional[float]) -> str:
    return f"{ratio:.2f}" if ratio else "-"


def named_with_unit(point: Point) -> str:
    return f"{show_point(point)} ({METRICS[point.test].unit})"


def comparison(results: Results, place: str, title: str, points: list[Point]) -> str:
    """Every contender at every point, and the ratio of Sluice to the best peer."""
    ours, peers = results.sluice, results.peers(place)
    columns = [
        name
        for name in results.contenders(place)
        if (name == ours or not name.startswith("sluice-"))
        and any(results.values(place, name, point) for point in points)
    ]
    one_test = len({point.test for point in points}) == 1 and points[0].size > 0
    rows = [
        [
            show_size(point.size) if one_test else named_with_unit(point),
            *(figure(results.median(place, name, point)) for name in columns),
            show_ratio(results.ratio(place, ours, peers, point)),
        ]
        for point in points
    ]
    labels = ["Sluice" if name == ours else results.labels[name] for name in columns]
    return table(title, ["Size" if one_test else "Test", *labels, "Ratio"], rows)


def with_and_without(results: Results, title: str, points: list[Point]) -> str:
    place = results.main_place
    rows = [
        [
            label,
            named_with_unit(point),
            figure(results.median(place, f"sluice-{mpi}", point)),
            figure(results.median(place, mpi, point)),
            show_ratio(ratio),
        ]
        for mpi, label in MPIS.items()
        for point in points
        if (ratio := results.ratio(place, f"sluice-{mpi}", [mpi], point))
    ]
    return table(title, ["MPI", "Test", "With Sluice", "Without", "Ratio"], rows, 2)


def cache_lines(results: Results) -> str:
    probes: dict[int, list[float]] = {}
    for sample in results.samples:
        if sample.line_ns:
            probes.setdefault(sample.round + 1, []).extend(sample.line_ns)
    rows = [
        [str(turn), *map(figure, (min(values), statistics.median(values), max(values)))]
        for turn, values in probes.items()
    ]
    title = "A bare cache line between the cores, around each point (ns)"
    return table(title, ["Round", "Least", "Median", "Most"], rows)


def target_table(title: str, verdicts: list[Verdict]) -> str:
    rows = [
        [
            verdict.target,
            verdict.bound,
            f"{verdict.ratio:.3f}",
            "met" if verdict.met else "missed",
            (
                f"{verdict.points_met} of {verdict.points} met; worst: {verdict.worst_at}"
                if verdict.worst_at
                else ""
            ),
        ]
        for verdict in verdicts
    ]
    return table(title, ["Target", "Bound", "Ratio", "Result", "Points"], rows, 5)


def tables(results: Results) -> Iterator[str]:
    place, sections = results.main_place, results.sections

    def ran(*tests: str) -> list[Point]:
        return results.points(place, results.sluice, *tests)

    sweeps = ("latency", "bandwidth", "bibw", "rate", "touched-latency", "touched-bandwidth")
    for test in (*sweeps, *GPU_TESTS):
        if test.partition("-")[0] in sections:
            points = [point for point in ran(test) if test != "rate" or point.size <= 4 * MIB]
            yield comparison(results, place, "{} ({})".format(*METRICS[test]), points)
    title = "A round trip with one match in a long queue"
    yield comparison(results, place, title, ran(*MATCH_TESTS))
    yield comparison(results, place, "A message that is not contiguous", ran("strided"))
    yield comparison(results, place, "Application patterns", ran("halo", "alltoall", "allreduce"))
    yield comparison(results, place, "Windows", ran(*WINDOW_TESTS))
    yield comparison(results, place, "Polling and threads", ran(*POLLING_TESTS, "counted"))
    crowded = [among(test, ranks) for test in CROWD_TESTS if test != "token" for ranks in CROWDS]
    yield comparison(results, place, "Many ranks", ran(*crowded))
    yield with_and_without(results, "More ranks than cores", [Point(among("token", 8), 8)])
    yield comparison(results, place, "Programs", ran(*PROGRAM_TESTS))
    if "hosts" in sections:
        points = [Point("rate", 8) if p == ("bandwidth", 8) else p for p in HOST_POINTS]
        yield with_and_without(results, "Each MPI with and without Sluice", points)
    yield with_and_without(results, "The OSU binaries", OSU_POINTS)
    yield with_and_without(results, "HPC Challenge", [Point(test, 0) for test in HPCC_TESTS])
    on_tcp = results.points(TCP, results.sluice, "latency", "bandwidth")
    on_tcp = [Point("rate", 8) if point == ("bandwidth", 8) else point for point in on_tcp]
    yield comparison(results, TCP, "TCP", on_tcp)
    verbs = GUEST if results.contenders(GUEST) else place
    if "verbs" in sections and verbs != NODE:
        title = "Verbs, on Soft-RoCE in an emulated guest" if verbs == GUEST else "Verbs"
        points = [Point("latency", 8), Point("rate", 8), Point("bandwidth", MIB)]
        yield comparison(results, verbs, title, points)
    yield cache_lines(results)


def render(results: Results, verdicts: list[Verdict]) -> str:
    facts = {
        **results.about,
        "Sluice": f"under {MPIS[results.mpi]}, unless a table names the MPI",
        "Ratio": "Sluice to the best peer; below 1 is ahead for a time, above 1 for the rest",
    }
    lines = [f"- {name}: {text}\n" for name, text in facts.items()]
    lines += [f"- Failed: {failure}\n" for failure in dict.fromkeys(results.failures)]
    title = "Targets: Sluice to the best peer, unless named otherwise"
    return "".join([*lines, "\n", *tables(results), target_table(title, verdicts)])
