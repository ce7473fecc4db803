"""Message sizes, as users type and read them."""

from __future__ import annotations

import re

KIB = 1 << 10
MIB = 1 << 20


def doublings(first: int, last: int) -> list[int]:
    return [first << step for step in range((last // first).bit_length())]


def parse_size(text: str) -> int:
    match = re.fullmatch(r"\s*([0-9]+)\s*(?:([kmg])(?:i?b)?|b)?\s*", text.lower())
    size = int(match[1]) << 10 * " kmg".index(match[2] or " ") if match else 0
    if not 1 <= size <= 1024 * MIB:
        raise ValueError(f"'{text}' is not a size from 1 to 1G, such as 8, 64k or 1MiB")
    return size


def parse_sizes(text: str) -> list[int]:
    """Reads a list such as "8,1k,64k-4m", in which a range doubles at each step."""
    sizes: set[int] = set()
    for item in text.split(","):
        first, dash, last = item.partition("-")
        span = doublings(parse_size(first), parse_size(last if dash else first))
        if not span:
            raise ValueError(f"the range '{item}' runs backwards")
        sizes.update(span)
    return sorted(sizes)


def show_size(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"
