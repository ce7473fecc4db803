"""Reads the figures out of what each benchmark program prints."""

from __future__ import annotations

import re

from .results import HPCC_TESTS, Point, among

Figures = dict[Point, float]

NUMBER = r"[0-9.]+(?:e[-+]?[0-9]+)?"


def mpibench(output: str) -> Figures:
    found = re.findall(rf"^result (\S+) (\d+) ({NUMBER}) ", output, re.MULTILINE)
    return {Point(test, int(size)): float(value) for test, size, value in found}


def crowd(ranks: int, output: str) -> Figures:
    return {Point(among(p.test, ranks), p.size): value for p, value in mpibench(output).items()}


def counted(output: str) -> Figures:
    """Rank 1 counts nothing."""
    total = sum(map(int, re.findall(r"Collected : (\d+)", output)))
    return {point: total / calls for point, calls in mpibench(output).items()}


def lammps(output: str) -> Figures:
    found = re.search(
        rf"^Loop time of ({NUMBER}) on \d+ procs for (\d+) steps", output, re.MULTILINE
    )
    return {Point("lammps", 0): float(found[1]) * 1e6 / int(found[2])} if found else {}


def gromacs(output: str) -> Figures:
    """It gives simulated nanoseconds a day, and a step is two femtoseconds."""
    found = re.search(rf"^Performance: +({NUMBER})", output, re.MULTILINE)
    return {Point("gromacs", 0): 86400e6 * 2e-6 / float(found[1])} if found else {}


def line_times(point: Point, output: str) -> list[float]:
    """The cache-line probes nearest to a point: mpibench's own, or else those around the job."""
    before, found, after = output.partition(f"result {point.test} {point.size} ")
    probe = re.compile(rf"^cacheline ({NUMBER}) ns", re.MULTILINE)
    times = (
        probe.findall(before)[-1:] + probe.findall(after)[:1] if found else probe.findall(output)
    )
    return [float(time) for time in times]


def row_for(size: int, output: str) -> list[float]:
    """The numbers after the size in a line of a table, or none."""
    row = re.search(rf"^ *{size}((?:[ \t]+{NUMBER})+)[ \t]*$", output, re.MULTILINE)
    return [float(word) for word in row[1].split()] if row else []


def osu(point: Point, output: str) -> Figures:
    row = row_for(point.size, output)
    if not row:
        return {}
    return {point: row[1] / 1e6 if point.test == "osu_mbw_mr" else row[0]}


def perftest(point: Point, output: str) -> Figures:
    row = row_for(point.size, output)
    if len(row) < (5 if point.test == "latency" else 3):
        return {}
    # The means, as in mpibench. A megabyte is 2**20 bytes to perftest, and a million to us.
    return {point: row[4] if point.test == "latency" else row[2] * 2**20 / 1e6}


def hpcc(output: str) -> Figures:
    summary = dict(re.findall(rf"^(\w+)=({NUMBER})$", output, re.MULTILINE))
    if summary.get("Success") != "1":
        return {}
    return {Point(test, 0): float(summary[test]) for test in HPCC_TESTS if test in summary}
