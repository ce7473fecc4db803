"""Reads a host file in the form of Open MPI, of Hydra, or of a batch system."""

from __future__ import annotations

import codecs
import re
from pathlib import Path

HOST_LINE = re.compile(
    r"(?P<host>\w[\w.@-]*)"
    r"(?:\s*:\s*(?P<count>[0-9]+))?"
    r"(?P<settings>(?:\s+[\w-]+\s*=\s*\S+)*)",
    re.ASCII,
)


def read_hosts(path: Path) -> list[str]:
    """Returns each host once, in the file's order. Slot counts are checked, and not used."""
    raw = path.read_bytes()
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = raw.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    hosts: dict[str, str] = {}
    for number, line in enumerate(text.splitlines(), 1):
        entry = " ".join(line.partition("#")[0].split())
        if not entry:
            continue
        match = HOST_LINE.fullmatch(entry)
        if not match:
            raise ValueError(
                f"{path}, line {number}: expected HOST, HOST:N or HOST slots=N, not {entry!r}"
            )
        hosts.setdefault(match["host"].lower(), match["host"])
    if len(hosts) < 2:
        raise ValueError(f"{path} must name at least two hosts, one on each line")
    return list(hosts.values())
