"""The measurements of one run, which are also what its JSON file holds."""

from __future__ import annotations

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple, Optional

# Where the ranks ran: on this machine, in the verbs guest, or on the hosts of a host file.
NODE, GUEST, CLUSTER, TCP = "node", "guest", "cluster", "tcp"


class Metric(NamedTuple):
    title: str
    unit: str

    @property
    def lower_is_better(self) -> bool:
        return self.unit in ("us", "MiB", "instructions")


CROWDS = (8, 24, 48)
CROWD_TESTS = {
    "token": Metric("A token's hop", "us"),
    "cold-alltoall": Metric("All-to-all from the start", "us"),
    "cold-incast": Metric("Incast from the start", "us"),
    "first-contact": Metric("First contact", "us"),
    "start": Metric("MPI_Init and first contact", "us"),
    "memory": Metric("Memory that a rank gains", "MiB"),
    "absent": Metric("Ping-pong while sends wait for the others", "us"),
    "absent-idle": Metric("Ping-pong while the others sleep", "us"),
}
WINDOW_TESTS = {
    f"{name}-{flavour}": Metric(f"{title} and flush, {flavour} window", "us")
    for flavour in ("created", "allocated")
    for name, title in (("put", "Put"), ("get", "Get"), ("add", "Fetch-and-add"))
}


def among(test: str, ranks: int) -> str:
    """The name under which a crowd's test is recorded."""
    return f"{test}/{ranks}"


METRICS = {
    "latency": Metric("Latency", "us"),
    "bandwidth": Metric("Bandwidth", "MB/s"),
    "bibw": Metric("Two-way bandwidth", "MB/s"),
    "rate": Metric("Message rate", "M/s"),
    "touched-latency": Metric("Latency, touched buffers", "us"),
    "touched-bandwidth": Metric("Bandwidth, touched buffers", "MB/s"),
    "gpu-latency": Metric("Latency, GPU to GPU", "us"),
    "gpu-bandwidth": Metric("Bandwidth, GPU to GPU", "MB/s"),
    "gpu-bibw": Metric("Two-way bandwidth, GPU to GPU", "MB/s"),
    "match-posted": Metric("Match among posted", "us"),
    "match-unexpected": Metric("Match among unexpected", "us"),
    "match-any-tag": Metric("Match of any tag, beside others", "us"),
    "strided": Metric("Strided 1 MiB, by block", "us"),
    "halo": Metric("Halo exchange", "us"),
    "alltoall": Metric("All-to-all", "us"),
    "allreduce": Metric("Allreduce", "us"),
    "empty-probe": Metric("Empty MPI_Iprobe", "us"),
    "work-and-test": Metric("Work and MPI_Test, beside a computing thread", "us"),
    "threads": Metric("An exchange, with three threads a rank", "us"),
    "counted": Metric("MPI_Send and MPI_Recv", "instructions"),
    "lammps": Metric("LAMMPS, a step", "us"),
    "gromacs": Metric("GROMACS, a step", "us"),
    **WINDOW_TESTS,
    **{
        among(test, ranks): Metric(f"{metric.title}, {ranks} ranks", metric.unit)
        for test, metric in CROWD_TESTS.items()
        for ranks in CROWDS
    },
    "osu_latency": Metric("osu_latency", "us"),
    "osu_bw": Metric("osu_bw", "MB/s"),
    "osu_bibw": Metric("osu_bibw", "MB/s"),
    "osu_mbw_mr": Metric("osu_mbw_mr", "M/s"),
    # These are the names in hpcc's summary.
    "HPL_Tflops": Metric("hpcc HPL", "Tflop/s"),
    "PTRANS_GBs": Metric("hpcc PTRANS", "GB/s"),
    "MPIRandomAccess_GUPs": Metric("hpcc RandomAccess", "GUP/s"),
    "MPIFFT_Gflops": Metric("hpcc FFT", "Gflop/s"),
    "RandomlyOrderedRingLatency_usec": Metric("hpcc ring latency", "us"),
    "RandomlyOrderedRingBandwidth_GBytes": Metric("hpcc ring bandwidth", "GB/s"),
}
MATCH_TESTS = [test for test in METRICS if test.startswith("match")]
GPU_TESTS = [test for test in METRICS if test.startswith("gpu")]
POLLING_TESTS = ["empty-probe", "work-and-test", "threads"]
PROGRAM_TESTS = ["lammps", "gromacs"]
HPCC_TESTS = [test for test, metric in METRICS.items() if metric.title.startswith("hpcc")]


class Point(NamedTuple):
    test: str
    size: int  # 0 for a test that has no size


@dataclass
class Sample:
    place: str
    contender: str
    round: int
    test: str
    size: int
    value: float
    line_ns: list[float]  # a bare cache line before and after, where the ranks share memory


@dataclass
class Results:
    mpi: str  # the MPI under which Sluice runs, where a table does not say otherwise
    sections: list[str]
    about: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    samples: list[Sample] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def values(self, place: str, contender: str, point: Point) -> list[float]:
        # osu_mbw_mr, with one pair, counts the messages of osu_bw's loop.
        if point.test == "rate":
            bandwidths = self.values(place, contender, Point("bandwidth", point.size))
            return [value / point.size for value in bandwidths]
        return [
            sample.value
            for sample in self.samples
            if sample.size == point.size
            and (sample.test, sample.contender, sample.place) == (point.test, contender, place)
        ]

    def median(self, place: str, contender: str, point: Point) -> Optional[float]:
        values = self.values(place, contender, point)
        return statistics.median(values) if values else None

    def ratio(self, place: str, ours: str, rivals: list[str], point: Point) -> Optional[float]:
        """Our median over the best of the rivals' medians."""
        own = self.median(place, ours, point)
        others = [m for rival in rivals if (m := self.median(place, rival, point))]
        if own is None or not others:
            return None
        return own / (min(others) if METRICS[point.test].lower_is_better else max(others))

    def points(self, place: str, contender: str, *tests: str) -> list[Point]:
        """What a contender has run of these tests, in their order and then by size."""
        seen = {
            (s.test, s.size) for s in self.samples if (s.place, s.contender) == (place, contender)
        }
        return [
            Point(test, size)
            for test in tests
            for ran, size in sorted(seen)
            if ran == ("bandwidth" if test == "rate" else test)
        ]

    def contenders(self, place: str) -> list[str]:
        present = {sample.contender for sample in self.samples if sample.place == place}
        return [name for name in self.labels if name in present]

    def peers(self, place: str) -> list[str]:
        ours = ("sluice-", "try ", "perftest")
        return [name for name in self.contenders(place) if not name.startswith(ours)]

    @property
    def sluice(self) -> str:
        return f"sluice-{self.mpi}"

    @property
    def main_place(self) -> str:
        return CLUSTER if self.contenders(CLUSTER) else NODE

    def save(self, path: Path, targets: list[dict[str, object]]) -> None:
        units = {test: metric.unit for test, metric in METRICS.items()}
        path.write_text(json.dumps({"targets": targets, "units": units, **asdict(self)}) + "\n")

    @classmethod
    def load(cls, path: Path) -> Results:
        try:
            saved = json.loads(path.read_bytes())
            samples = [Sample(**sample) for sample in saved["samples"]]
            fields = (saved[name] for name in ("mpi", "sections", "about", "labels"))
            mpi, sections, about, labels = fields
            return cls(mpi, sections, about, labels, samples, saved["failures"])
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a results.json of this script: {error}") from error
