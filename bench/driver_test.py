"""Tests of the benchmark driver's reading and arithmetic. They measure nothing."""

from __future__ import annotations

import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from driver import contenders, parsers, plot, report, runner, targets
from driver.hostfile import read_hosts
from driver.placement import FAR, NEAR, Placements
from driver.plan import Job
from driver.results import GUEST, NODE, Point, Results, Sample
from driver.sizes import MIB, parse_sizes

OURS = "sluice-mpich"


def run_of(*rows: tuple[str, str, int, list[float], float]) -> Results:
    """Each row: a contender, a test, a size, its values, and the time of a cache line."""
    results = Results("mpich", ["latency", "bandwidth", "rate"])
    for who, test, size, values, line in rows:
        results.labels[who] = who
        for turn, value in enumerate(values):
            results.samples.append(Sample(NODE, who, turn, test, size, value, [line, line]))
    return results


def verdicts(results: Results) -> dict[str, tuple[float, bool]]:
    return {v.target: (round(v.ratio, 3), v.met) for v in targets.judge(results)}


def hosts_in(contents: bytes) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "hosts")
        path.write_bytes(contents)
        return read_hosts(path)


class Reading(unittest.TestCase):
    def test_sizes(self) -> None:
        self.assertEqual(parse_sizes("1MiB, 8,1k-4K"), [8, 1024, 2048, 4096, MIB])
        for text in ("", "0", "4k-1k", "1.5m", "8,", "2g"):
            self.assertRaises(ValueError, parse_sizes, text)

    def test_host_files(self) -> None:
        text = "# rack 1\r\n\r\n a slots=4 max_slots = 8\r\nA\r\nb.example:2 # spare\r\n"
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            self.assertEqual(hosts_in(text.encode(encoding)), ["a", "b.example"])
        self.assertRaisesRegex(ValueError, "line 2", hosts_in, b"a\nb; reboot\n")
        self.assertRaisesRegex(ValueError, "two hosts", hosts_in, b"a\na\n")

    def test_outside_programs(self) -> None:
        rate, latency = Point("osu_mbw_mr", 8), Point("latency", 8)
        self.assertEqual(parsers.osu(rate, "# Size\n8   16.00   2000000.00\n"), {rate: 2})
        self.assertEqual(parsers.perftest(latency, " 8  5000  1 9 2\t3  0.1 5 6\n"), {latency: 3})
        loop = "Loop time of 0.25 on 2 procs for 10000 steps with 256 atoms\n"
        self.assertEqual(parsers.lammps(loop), {Point("lammps", 0): 25})
        self.assertEqual(
            parsers.gromacs("Performance:  864.000  0.028\n"), {Point("gromacs", 0): 200}
        )
        counts = "==1== Collected : 0\nresult counted 8 500 calls\n==2== Collected : 450000\n"
        self.assertEqual(parsers.counted(counts), {Point("counted", 8): 900})
        self.assertEqual(parsers.hpcc("Success=0\nHPL_Tflops=1\n"), {})

    def test_figures_need_proof_that_sluice_carried_them(self) -> None:
        job = Job(contenders.sluice("mpich"), [Point("latency", 8)], "", parsers.mpibench)
        figures = "result latency 8 0.1 us\n"
        on_shm = figures + '@stats {"bytes_sent": {"shm": 8, "rxe0": 0}}\n'
        self.assertEqual(runner.fault(NODE, job, "0", on_shm), "")
        self.assertIn("statistics", runner.fault(NODE, job, "0", figures))
        self.assertIn("statistics", runner.fault(GUEST, job, "0", on_shm))
        self.assertIn("figures", runner.fault(NODE, job, "0", ""))
        self.assertIn("status 1", runner.fault(NODE, job, "1", on_shm))


class Judging(unittest.TestCase):
    RUN = run_of(
        (OURS, "latency", 8, [0.09, 0.08, 5], 50),
        ("mpich", "latency", 8, [0.4], 50),
        ("mvapich", "latency", 8, [0.1], 50),
        ("sluice-mvapich", "latency", 8, [0.01], 50),
        (OURS, "bandwidth", MIB, [30], 50),
        ("mpich", "bandwidth", MIB, [10], 50),
        (OURS, "bandwidth", 4 * MIB, [30], 50),
        ("mpich", "bandwidth", 4 * MIB, [10], 50),
        ("mvapich", "bandwidth", 4 * MIB, [20], 50),
    )

    def test_a_median_meets_the_best_peer_and_the_worst_size_decides(self) -> None:
        found = verdicts(self.RUN)
        self.assertEqual(found["8 B latency"], (0.9, False))
        self.assertEqual(found["Bandwidth, 64 KiB to 4 MiB"], (1.5, False))
        self.assertNotIn("1 KiB latency", found)

    def test_gpu_targets(self) -> None:
        run = run_of(
            (OURS, "gpu-latency", 8, [9], 50),
            ("mpich", "gpu-latency", 8, [10], 50),
            *((OURS, "gpu-bandwidth", size, [30], 50) for size in (MIB // 2, MIB, 64 * MIB)),
            ("mpich", "gpu-bandwidth", MIB // 2, [90], 50),
            ("mpich", "gpu-bandwidth", MIB, [10], 50),
            ("mvapich", "gpu-bandwidth", 64 * MIB, [40], 50),
        )
        wanted = {"GPU: 8 B latency": (0.9, True), "GPU: bandwidth from 1 MiB": (0.75, False)}
        self.assertEqual(verdicts(run), wanted)

    def test_tables_and_plot(self) -> None:
        text = report.render(self.RUN, targets.judge(self.RUN))
        self.assertRegex(text, r"\| 4 MiB +\| +30.0 \| +10.0 \| +20.0 \| +1.50 \|")
        self.assertRegex(text, r"Bandwidth, 64 KiB to 4 MiB .*\| missed")
        words = list(ElementTree.fromstring(plot.draw(self.RUN, "bandwidth")).itertext())
        self.assertLessEqual({OURS, "mpich", "mvapich", "4 MiB"}, set(words))

    def test_placements_are_never_mixed(self) -> None:
        cores = Placements(
            run_of(
                (OURS, "latency", 8, [0.1, 0.1], 50),
                (OURS, "latency", 8, [0.6], 250),
                ("mpich", "latency", 8, [0.2], 50),
                ("mpich", "latency", 8, [0.5, 0.5], 250),
                ("mvapich", "latency", 1024, [1], 250),
                ("mpich", "latency", 1024, [9], 50),
                (OURS, "latency", 1024, [2], 50),
            )
        )
        self.assertEqual(verdicts(cores.view(NEAR))["8 B latency"], (0.5, True))
        self.assertEqual(verdicts(cores.view(FAR))["8 B latency"], (1.2, False))
        self.assertNotIn("1 KiB latency", verdicts(cores.view(NEAR)))
        self.assertEqual(cores.classify([50, 250]), "")


if __name__ == "__main__":
    unittest.main()
