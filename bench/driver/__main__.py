"""Measures, or loads an earlier run, and reports."""

from __future__ import annotations

import argparse
import sys
from dataclasses import asdict
from pathlib import Path

from . import plot, report, runner, targets, toolbox
from .options import parse_options
from .plan import Planner
from .results import Results

PLOTTED = ("latency", "bandwidth", "bibw", "touched-latency", "touched-bandwidth")


def measure(options: argparse.Namespace, tools: toolbox.Toolbox) -> tuple[Results, bool]:
    results = Results(tools.mpi, options.sections, toolbox.describe_run(options))
    sound = True
    for place, jobs in Planner(options, tools).jobs().items():
        if jobs:
            results.labels.update((job.contender.name, job.contender.label) for job in jobs)
            sound &= runner.run_place(place, jobs, options.rounds, options.time, tools, results)
    return results, sound


def publish(results: Results, folder: Path) -> None:
    verdicts = targets.judge(results)
    tables = report.render(results, verdicts)
    print(tables, end="", flush=True)
    (folder / "results.md").write_text(tables)
    results.save(folder / "results.json", [asdict(verdict) for verdict in verdicts])
    for test in PLOTTED:
        picture = folder / f"{test}.svg"
        picture.unlink(missing_ok=True)
        if drawing := plot.draw(results, test):
            picture.write_text(drawing)
    toolbox.note(f"the tables, results.json and the plots are in {folder}")


def main() -> int:
    options = parse_options()
    folder = options.output or toolbox.work_dir()
    folder.mkdir(parents=True, exist_ok=True)
    if options.show:
        publish(options.show, folder)
        return 0
    tools = toolbox.Toolbox(options)
    if options.build_only:
        return 0
    results, sound = measure(options, tools)
    publish(results, folder)
    return 0 if sound else 1


try:
    sys.exit(main())
except KeyboardInterrupt:
    sys.exit(130)
except OSError as error:
    sys.exit(f"bench: {error}")
