"""Runs the rounds of one place as a single script, which is what a guest's one boot needs."""

from __future__ import annotations

import argparse
import json
import re
import shlex
import subprocess
import sys
import time
from typing import Iterable, Iterator

from . import parsers
from .placement import PLACED, Placements
from .plan import Job
from .results import GUEST, NODE, Point, Results, Sample
from .toolbox import SOURCE_DIR, Toolbox, note

# A job that failed is not tried again: one that hangs would cost its time limit in every round.
PRELUDE = """export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
failed=()
run() {
    local status=skipped
    rm -f stats.*.json
    if [[ -z ${failed[$1]:-} ]]; then
        timeout -k 5 "$2" bash -c "$3" </dev/null 2>&1 &
        trap 'kill $!; exit 130' INT TERM
        wait $!
        status=$?
        ((status == 0)) || failed[$1]=yes
    fi
    echo
    for file in stats.*.json; do
        [[ ! -f $file ]] || echo "@stats $(tr -d '\\n' <"$file")"
    done
    echo "@end $status"
}
"""


def schedule(jobs: list[Job], rounds: int) -> list[tuple[int, Job]]:
    """Pairs of a round and a job. The order turns, so that no contender is always first."""
    order = []
    for turn in range(rounds):
        due = [job for job in jobs if turn % 2 == 0 or not job.slow]
        order += [(turn, job) for job in due[turn:] + due[:turn]]
    return order


def outputs(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Cuts the script's output into the status and the text of each job."""
    text: list[str] = []
    for line in lines:
        if line.startswith("@end "):
            yield line.split()[1], "".join(text)
            text = []
        else:
            text.append(line)
    sys.stderr.writelines(text)


def bytes_by_device(output: str) -> dict[str, int]:
    totals: dict[str, int] = {}
    for stats in re.findall(r"^@stats (\{.*\})$", output, re.MULTILINE):
        for device, count in json.loads(stats)["bytes_sent"].items():
            totals[device] = totals.get(device, 0) + count
    return totals


def fault(place: str, job: Job, status: str, output: str) -> str:
    """Why a job's figures cannot be used, or nothing."""
    if status != "0":
        return "it ran out of time" if status == "124" else f"it ended with status {status}"
    if set(job.points) - {point for point, value in job.parse(output).items() if value > 0}:
        return "it did not print all of its figures"
    devices = [name for name, count in bytes_by_device(output).items() if count]
    if job.contender.on_sluice and not any(place == NODE or name != "shm" for name in devices):
        return "the statistics do not show that Sluice carried the traffic"
    return ""


def show_progress(text: str, round_ends: bool) -> None:
    if round_ends:
        note(text)
    elif sys.stderr.isatty():
        print(f"bench: {text}", end="\r", file=sys.stderr, flush=True)


class Runner:
    def __init__(self, options: argparse.Namespace, tools: Toolbox, results: Results) -> None:
        self.options = options
        self.tools = tools
        self.results = results
        self.sound = True  # every run on Sluice gave its figures

    def script(self, place: str, runs: list[tuple[int, Job]]) -> list[str]:
        """Writes the script, and returns the command that runs it."""
        probe = shlex.quote(str(self.tools.cacheline)) if place in PLACED else "true"
        commands = [job.command for _, job in runs]
        lines = [PRELUDE]
        for _, job in runs:
            seconds = 180 if place == GUEST else 60
            seconds += len(job.points) * (50 + self.options.time) // 50
            command = shlex.quote(f"{probe}; ({job.command}) || exit; {probe}; true")
            lines.append(f"run {commands.index(job.command)} {seconds} {command}\n")
        (self.tools.dir / f"{place}.sh").write_text("".join(lines))
        guest = [str(SOURCE_DIR / "scripts/rdma-guest"), "--timeout", str(200 * len(runs))]
        return [*(guest if place == GUEST else []), "bash", f"{place}.sh"]

    def record(self, place: str, turn: int, job: Job, status: str, output: str) -> None:
        who, results = job.contender, self.results
        if reason := fault(place, job, status, output):
            results.failures.append(f"{who.label} ({place}, {job.points[0].test}): {reason}")
            note("\n".join([results.failures[-1], job.command, *output.splitlines()[-12:]]))
            self.sound &= not who.on_sluice
            return
        for point, value in job.parse(output).items():
            line_ns = parsers.line_times(point, output) if place in PLACED and job.placed else []
            results.samples.append(Sample(place, who.name, turn, *point, value, line_ns))

    def run(self, place: str, runs: list[tuple[int, Job]], progress: bool = True) -> None:
        started, done = time.monotonic(), 0
        with subprocess.Popen(
            self.script(place, runs),
            cwd=self.tools.dir,
            stdout=subprocess.PIPE,
            text=True,
            errors="replace",
        ) as script:
            for done, (status, output) in enumerate(outputs(script.stdout or []), 1):
                turn, job = runs[done - 1]
                if status != "skipped":
                    self.record(place, turn, job, status, output)
                if progress:
                    text = (
                        f"{place}: {done} of {len(runs)} runs, {time.monotonic() - started:.0f} s"
                    )
                    show_progress(text, done == len(runs) or runs[done][0] != turn)
        if done < len(runs):
            self.results.failures.append(f"{place}: stopped after {done} of {len(runs)} runs")
            self.sound = False

    def line_time(self) -> list[float]:
        probe = subprocess.run([self.tools.cacheline], capture_output=True, text=True, check=False)
        return parsers.line_times(Point("", 0), probe.stdout)

    def top_up(self, place: str, jobs: list[Job], seconds: float) -> None:
        """Repeats the points that seldom ran in the placement which the tables will show."""
        cores = Placements(self.results)
        if not cores.moved:
            return
        wanted = self.options.cores or cores.commonest()
        note(f"the cores were moved; for up to {seconds:.0f} s, repeating what missed '{wanted}'")
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if cores.classify(self.line_time()) != wanted:
                time.sleep(0.05)
                continue
            counts = cores.counts(wanted, place)
            needs = []
            for job in jobs:
                enough = (self.options.rounds + 1) // 2 // (2 if job.slow else 1) or 1
                have = {p: counts.get((job.contender.name, p), enough) for p in job.points}
                if lacking := [point for point in job.points if have[point] < enough]:
                    needs.append((min(have.values()), lacking, job))
            if not needs:
                return
            _, lacking, job = min(needs, key=lambda need: need[0])
            failures = len(self.results.failures)
            again = job.narrowed(lacking) if job.narrowed else job
            self.run(place, [(self.options.rounds, again)], progress=False)
            if len(self.results.failures) > failures:
                return

    def run_rounds(self, place: str, jobs: list[Job]) -> None:
        started = time.monotonic()
        self.run(place, schedule(jobs, self.options.rounds))
        if place in PLACED:
            self.top_up(place, jobs, max(10, (time.monotonic() - started) / 3))
