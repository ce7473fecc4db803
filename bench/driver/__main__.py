"""Measures, or loads an earlier run, and reports."""

from __future__ import annotations

import argparse
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Optional

from . import plot, report, targets, toolbox
from .options import parse_options
from .placement import FAR, NEAR, Placements
from .plan import Planner
from .results import GPU_TESTS, Results
from .runner import Runner

PLOTTED = ("latency", "bandwidth", "bibw", "touched-latency", "touched-bandwidth")


def measure(options: argparse.Namespace, tools: toolbox.Toolbox) -> tuple[Results, bool]:
    results = Results(tools.mpi, options.sections, toolbox.describe_run(options))
    runner = Runner(options, tools, results)
    for place, jobs in Planner(options, tools).jobs().items():
        if jobs:
            results.labels.update((job.contender.name, job.contender.label) for job in jobs)
            runner.run_rounds(place, jobs)
    return results, runner.sound


def publish(everything: Results, placement: Optional[str], folder: Path) -> None:
    cores = Placements(everything)
    results, postscript = everything, ""
    if cores.moved:
        placement = placement or cores.commonest()
        other = FAR if placement == NEAR else NEAR
        results = cores.view(placement)
        title = f"Targets with the cores {other}, from the samples that fell there"
        on_node = [
            v for v in targets.judge(cores.view(other)) if not v.target.startswith("Verbs")
        ]
        postscript = report.target_table(title, on_node)
    verdicts = targets.judge(results)
    tables = report.render(results, verdicts) + postscript
    print(tables, end="", flush=True)
    (folder / "results.md").write_text(tables)
    everything.save(folder / "results.json", [asdict(verdict) for verdict in verdicts])
    for test in (*PLOTTED, *GPU_TESTS):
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
        publish(options.show, options.cores, folder)
        return 0
    tools = toolbox.Toolbox(options)
    if options.build_only:
        return 0
    results, sound = measure(options, tools)
    publish(results, options.cores, folder)
    return 0 if sound else 1


try:
    sys.exit(main())
except KeyboardInterrupt:
    sys.exit(130)
except OSError as error:
    sys.exit(f"bench: {error}")
