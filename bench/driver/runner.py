"""Runs the rounds of one place as a single script, which is what a guest's one boot needs."""

from __future__ import annotations

import json
import re
import shlex
import subprocess
import sys
import time
from typing import Iterable, Iterator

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


def schedule(jobs: list[Job], rounds: int) -> list[tuple[int, int]]:
    """Pairs of a round and a job's index. The order turns, so that no contender is always first."""
    order = []
    for turn in range(rounds):
        indices = [i for i, job in enumerate(jobs) if turn % 2 == 0 or not job.slow]
        order += [(turn, index) for index in indices[turn:] + indices[:turn]]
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


def show_progress(text: str) -> None:
    start, end = ("\r\033[K", "") if sys.stderr.isatty() else ("", "\n")
    print(start + text, end=end, file=sys.stderr, flush=True)


def write_script(place: str, jobs: list[Job], order: list[int], tools: Toolbox, ms: int) -> None:
    probe = f"{shlex.quote(str(tools.cacheline))}; " if place == NODE else ""
    lines = [PRELUDE]
    for index in order:
        job = jobs[index]
        seconds = (180 if place == GUEST else 60) + len(job.points) * (50 + ms) // 50
        lines.append(f"run {index} {seconds} {shlex.quote(probe + job.command)}\n")
    (tools.dir / f"{place}.sh").write_text("".join(lines))


def run_place(
    place: str, jobs: list[Job], rounds: int, ms: int, tools: Toolbox, results: Results
) -> bool:
    """Adds samples and failures to the results. Returns whether Sluice's own jobs all ran."""
    order = schedule(jobs, rounds)
    write_script(place, jobs, [index for _, index in order], tools, ms)
    command = ["bash", f"{place}.sh"]
    if place == GUEST:
        guest = [str(SOURCE_DIR / "scripts/rdma-guest"), "--timeout", str(200 * len(order))]
        command = guest + command
    started, done, sound = time.monotonic(), 0, True
    with subprocess.Popen(
        command, cwd=tools.dir, stdout=subprocess.PIPE, text=True, errors="replace"
    ) as script:
        for done, (status, output) in enumerate(outputs(script.stdout or []), 1):
            turn, index = order[done - 1]
            job, who = jobs[index], jobs[index].contender
            if sys.stderr.isatty() or done == len(order) or order[done][0] != turn:
                elapsed = time.monotonic() - started
                show_progress(f"bench: {place}: {done} of {len(order)} runs, {elapsed:.0f} s")
            if status == "skipped":
                continue
            if reason := fault(place, job, status, output):
                results.failures.append(f"{who.label} ({place}, {job.points[0].test}): {reason}")
                note("\n".join([results.failures[-1], job.command, *output.splitlines()[-12:]]))
                sound = sound and not who.on_sluice
                continue
            figures = job.parse(output)
            if probe := re.search(r"^cacheline (\S+) ns", output, re.MULTILINE):
                figures[Point("cacheline", 0)] = float(probe[1])
            results.samples += [Sample(place, who.name, turn, *p, v) for p, v in figures.items()]
    if sys.stderr.isatty():
        print(file=sys.stderr)
    if done < len(order):
        results.failures.append(f"{place}: stopped after {done} of {len(order)} runs")
    return sound and done == len(order)
