"""Installs, builds and finds what a run needs, through the shell library in scripts/lib."""

from __future__ import annotations

import argparse
import functools
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from .contenders import MPIS

SOURCE_DIR = Path(__file__).resolve().parents[2]


def note(text: str) -> None:
    print(f"bench: {text}", file=sys.stderr, flush=True)


@functools.lru_cache(maxsize=None)
def shell(script: str, *arguments: str) -> list[str]:
    """Runs a script that may use the library, and returns the lines that it prints."""
    library = str(SOURCE_DIR / "scripts/lib/common.sh")
    command = ["bash", "-ec", f'source "$1"; shift; {script}', "bench", library, *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout.splitlines()


def work_dir() -> Path:
    return Path(shell('mkdir -p "$build_root/bench"; echo "$build_root/bench"')[0])


def launcher(mpi: str, ranks: int, hosts: list[str]) -> list[str]:
    script = 'mpi_launcher "$@"; printf "%s\\n" "${launcher[@]}"'
    return shell(script, mpi, str(ranks), ",".join(hosts))


def osu_program(mpi: str, name: str) -> list[str]:
    """Empty if the OSU binaries are not installed."""
    return shell('if osu_program "$@"; then printf "%s\\n" "${osu[@]}"; fi', mpi, name)


def preload(mpi: str) -> str:
    """The setting that puts a program of the system's on this Open MPI."""
    return shell('mpi_preload "$1"; echo "$preload"', mpi)[0]


def is_stale(program: Path, sources: list[Path]) -> bool:
    return not program.exists() or any(
        source.stat().st_mtime > program.stat().st_mtime for source in sources
    )


class Toolbox:
    def __init__(self, options: argparse.Namespace) -> None:
        self.dir = work_dir()
        packages = ["mpi"] if options.prefix else ["build", "mpi"]
        if "hpcc" in options.sections:
            packages.append("hpcc")
        if "counted" in options.sections:
            packages.append("valgrind")
        if "programs" in options.sections:
            packages += ["lammps", "gromacs"]
        if "verbs" in options.sections:
            packages += ["perftest"] if options.hosts else ["perftest", "guest"]
        wanted = "openmpi5" if options.gpu else " ".join(MPIS)
        script = f'need_packages "$@"; all_mpis=({wanted}); find_mpis; echo "${{mpis[@]}}"'
        self.mpis = shell(script, *packages)[-1].split()
        self.mpi: str = options.mpi
        if self.mpi not in self.mpis:
            sys.exit(f"bench: {self.mpi} is not installed; give --mpi one of {self.mpis}")
        prefix = options.prefix or Path(shell('build_sluice; echo "$sluice_prefix"')[-1])
        self.sluice_run = prefix.resolve() / "bin/sluice-run"
        if not shutil.which(self.sluice_run):
            sys.exit(f"bench: there is no {self.sluice_run}; --prefix names an installation")
        self.cacheline = self.dir / "cacheline"
        self.compile()

    def mpibench(self, mpi: str) -> Path:
        return self.dir / f"mpibench-{mpi}"

    def prepare_water(self, parameters: Path) -> None:
        """Makes water.tpr, the input of GROMACS."""
        includes = "".join(f'#include "oplsaa.ff/{name}.itp"\n' for name in ("forcefield", "spce"))
        (self.dir / "water.top").write_text(f"{includes}[ system ]\nwater\n[ molecules ]\n")
        script = (
            'cd "$1"; gmx=(logged water.log gmx -quiet -nobackup); '
            '"${gmx[@]}" solvate -cs -box 1.6 1.3 1.3 -p water -o water; '
            '"${gmx[@]}" grompp -f "$2" -c water -p water -o water'
        )
        shell(script, str(self.dir), str(parameters))

    def compile(self) -> None:
        probe, line = SOURCE_DIR / "bench/cacheline.c", SOURCE_DIR / "bench/line.h"
        if is_stale(self.cacheline, [probe, line]):
            shell('gcc -O2 -D_GNU_SOURCE -pthread -o "$@"', str(self.cacheline), str(probe))
        files = sorted((SOURCE_DIR / "bench/mpi").glob("*.[ch]"))
        sources = [str(file) for file in files if file.suffix == ".c"]
        for mpi in self.mpis:
            if is_stale(self.mpibench(mpi), [*files, line]):
                shell('mpi_compile "$@"', mpi, str(self.mpibench(mpi)), *sources)


def gpu_names() -> str:
    query = "nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null || true"
    names = [line.replace(", ", ", driver ") for line in shell(query)]
    return "; ".join(names) or "none that nvidia-smi lists"


def describe_run(options: argparse.Namespace) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    about = {
        "Date": time.strftime("%Y-%m-%d %H:%M"),
        "Machine": f"{processor}, {os.cpu_count()} CPUs, Linux {platform.release()}",
        "Method": f"medians of {options.rounds} interleaved rounds, {options.time} ms a point; "
        f"OSU, hpcc, the larger crowds and the guest get {(options.rounds + 1) // 2}, "
        "and the guest longer points",
    }
    if options.gpu:
        about["Method"] = about["Method"].partition(";")[0]
        about["GPUs"] = gpu_names()
    if options.hosts:
        about["Hosts"] = ", ".join(options.hosts)
    knobs = [f"{name}={value}" for name, value in os.environ.items() if name.startswith("SLUICE_")]
    about["Settings"] = " ".join(sorted(knobs)) or "the defaults"
    return about
