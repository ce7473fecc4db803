"""The command line."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Callable, TypeVar

from .contenders import MPIS, PEER_NAMES
from .hostfile import read_hosts
from .placement import FAR, NEAR
from .results import Results
from .sizes import parse_sizes

T = TypeVar("T")

SECTIONS = {
    "latency": "ping-pong, 1 B to 64 MiB",
    "bandwidth": "windows of nonblocking sends, 1 B to 64 MiB",
    "rate": "messages a second in the same loop",
    "bibw": "two-way bandwidth, 1 B to 4 MiB",
    "touched": "the sender writes and the receiver reads every buffer",
    "strided": "a ping-pong of 1 MiB in blocks of 8 B, 64 B and 1 KiB",
    "match": "a match among 200 and among 20,000 messages",
    "apps": "halo exchange, all-to-all and allreduce",
    "windows": "a put, a get or a fetch-and-add with a flush",
    "polling": "an empty MPI_Iprobe, MPI_Test beside a computing thread, and threads that talk",
    "crowd": "8 to 48 ranks on this machine, with their first rounds",
    "counted": "the instructions of MPI_Send and MPI_Recv, by callgrind",
    "programs": "LAMMPS and GROMACS on small problems, under Open MPI",
    "hosts": "each MPI with and without Sluice",
    "osu": "the OSU binaries under MVAPICH and MPICH",
    "hpcc": "the HPC Challenge suite under the system's Open MPI",
    "tcp": "over TCP: on loopback or, with --hostfile, between the hosts",
    "verbs": "on Soft-RoCE in a guest or, with --hostfile, on the hosts' adapters",
}
QUICK_SECTIONS = ["latency", "bandwidth", "rate", "bibw"]

EPILOG = "sections:\n" + "".join(f"  {name:<10} {text}\n" for name, text in SECTIONS.items()) + """
examples:
  scripts/bench --quick
  scripts/bench -s latency --sizes 4k-64k --peers openmpi5-ucx --try SLUICE_EAGER_MAX=32k
  scripts/bench --gpu
  scripts/bench --hostfile hosts

The exit status is 1 if a run on Sluice failed. A missed target does not change it."""


def checked(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Makes argparse show a parser's own message."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except (OSError, ValueError) as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return convert


def names_from(known: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.lower().replace(",", " ").split()
        if not names or not set(names) <= set(known):
            raise ValueError(f"'{text}' is not a list from: {', '.join(known)}")
        return names

    return checked(parse)


def at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise ValueError(f"'{text}' is not a whole number of at least {least}")
        return int(text)

    return checked(parse)


def knob_settings(text: str) -> str:
    if not re.fullmatch(r"(\s*SLUICE_\w+=\S*)+\s*", text):
        raise ValueError(f"'{text}' is not of the form 'SLUICE_NAME=VALUE ...'")
    return " ".join(text.split())


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Builds Sluice and compares it with every installed peer, in interleaved\n"
        "rounds. Prints medians and targets, and writes JSON and plots.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )

    def add(flags: str, metavar: str, parse: Callable[[str], object], text: str) -> None:
        parser.add_argument(*flags.split(), metavar=metavar, type=checked(parse), help=text)

    parser.add_argument("--quick", action="store_true", help="three short rounds at the main sizes")
    add("-s --sections", "LIST", names_from(list(SECTIONS)), "what to run (all)")
    parser.add_argument(
        "--gpu",
        action="store_true",
        help="instead, between buffers on this node's NVIDIA GPUs, under Open MPI 5",
    )
    add("--sizes", "LIST", parse_sizes, "message sizes, such as 8,1k,64k-4m")
    add("--peers", "LIST", names_from([*PEER_NAMES, "none"]), f"of: {', '.join(PEER_NAMES)}, none")
    parser.add_argument("--mpi", choices=list(MPIS), help="for Sluice (openmpi4)")
    add("-r --rounds", "N", at_least(1), "rounds (5); the slow sections get half as many")
    add("--time", "MS", at_least(1), "milliseconds for each point (10; 30 times that in the guest)")
    parser.add_argument(
        "--try",
        dest="trials",
        metavar="SETTINGS",
        type=checked(knob_settings),
        action="append",
        default=[],
        help="also run Sluice with 'SLUICE_NAME=VALUE ...'; may be repeated",
    )
    add(
        "--hostfile",
        "FILE",
        lambda name: read_hosts(Path(name)),
        "run between the first two of these hosts, and the apps on all of them; "
        "each must see the build and the MPIs at the same paths",
    )
    add("--ranks", "N", at_least(2), "ranks for apps and hpcc (2, or one for each host)")
    parser.add_argument(
        "--cores",
        choices=[NEAR, FAR],
        help="where a hypervisor moves the cores between dies, the placement that the tables "
        "show (the commoner one)",
    )
    add("--prefix", "DIR", Path, "measure the Sluice installed there, and build none")
    add("--output", "DIR", Path, "where results go (build/bench)")
    add("--show", "JSON", lambda name: Results.load(Path(name)), "report on an earlier run")
    parser.add_argument("--build-only", action="store_true", help="stop before measuring")

    options = parser.parse_args()
    if options.gpu:
        if options.sections or options.hostfile or options.mpi not in (None, "openmpi5"):
            parser.error("--gpu goes with neither --sections, --hostfile nor another --mpi")
        options.sections, options.mpi = ["gpu"], "openmpi5"
    options.mpi = options.mpi or "openmpi4"
    options.sections = options.sections or (QUICK_SECTIONS if options.quick else list(SECTIONS))
    options.rounds = options.rounds or (3 if options.quick else 5)
    options.time = options.time or 10
    options.hosts = options.hostfile or []
    options.ranks = options.ranks or max(2, len(options.hosts))
    return options
