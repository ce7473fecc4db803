"""Keeps apart what was measured with the two cores near each other and with them far apart.

A hypervisor may move virtual cores between dies for seconds at a time. Every transport is then
several times slower, and a median over both placements would compare luck.
"""

from __future__ import annotations

import dataclasses
import math

from .results import NODE, TCP, Point, Results

NEAR, FAR = "near", "far"
PLACED = (NODE, TCP)  # where two cores of this machine talk
LEAST_GAP = 2.5  # between the line times of two placements


class Placements:
    def __init__(self, results: Results) -> None:
        self.results = results
        self.times = sorted(time for sample in results.samples for time in sample.line_ns)
        outliers = len(self.times) // 50
        low, high = (self.times[outliers], self.times[-1 - outliers]) if self.times else (1, 1)
        self.moved = high > LEAST_GAP * low
        self.border = math.sqrt(low * high) if self.moved else math.inf

    def classify(self, line_ns: list[float]) -> str:
        """Nothing, for a point during which the cores were moved."""
        sides = {NEAR if time < self.border else FAR for time in line_ns}
        return sides.pop() if len(sides) == 1 else ""

    def commonest(self) -> str:
        return NEAR if self.times[len(self.times) // 2] < self.border else FAR

    def counts(self, placement: str, place: str) -> dict[tuple[str, Point], int]:
        """For each contender and point that ran in this place, its samples in the placement."""
        counts: dict[tuple[str, Point], int] = {}
        for sample in self.results.samples:
            if sample.line_ns and sample.place == place:
                key = (sample.contender, Point(sample.test, sample.size))
                counts[key] = counts.get(key, 0) + (self.classify(sample.line_ns) == placement)
        return counts

    def view(self, placement: str) -> Results:
        """Leaves out a point that Sluice or a peer lacks there: its ratio would flatter someone."""
        timed: set[tuple[str, Point]] = set()
        unfair: set[tuple[str, Point]] = set()
        for place in PLACED:
            compared = [self.results.sluice, *self.results.peers(place)]
            for (who, point), count in self.counts(placement, place).items():
                timed.add((place, point))
                if who in compared and not count:
                    unfair.add((place, point))
        samples = [
            sample
            for sample in self.results.samples
            if not sample.line_ns
            or (
                self.classify(sample.line_ns) == placement
                and (sample.place, (sample.test, sample.size)) not in unfair
            )
        ]
        side = "under" if placement == NEAR else "over"
        points = len(timed)
        cores = (
            f"moved during the run; these figures are for '{placement}', with a cache line {side} "
            f"{self.border:.0f} ns, where all ran {points - len(unfair)} of the {points} points"
        )
        about = {**self.results.about, "Cores": cores}
        return dataclasses.replace(self.results, samples=samples, about=about)
