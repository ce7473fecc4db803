"""apply.py SOURCE-DIR [FAULT]: puts one fault into a copy of src/ and prints the file's path.

Without a fault, changes nothing, and prints the names of all once each is known to apply.
"""

import re
import sys
from pathlib import Path


def read_faults() -> dict[str, tuple[str, str]]:
    paragraphs = Path(__file__).with_name("faults").read_text().split("\n\n")[1:]
    lines = (paragraph.strip().split("\n") for paragraph in paragraphs)
    return {name: (old, new) for name, old, new in lines}


def locate(sources: dict[Path, str], name: str, old: str) -> tuple[Path, re.Match[str]]:
    pattern = re.compile(r"\s*".join(map(re.escape, re.findall(r"\w+|\S", old))))
    found = [(path, match) for path, text in sources.items() for match in pattern.finditer(text)]
    if len(found) != 1:
        sys.exit(f"{name}: '{old}' occurs {len(found)} times; bring tests/simulation/mutants/faults up to date")
    return found[0]


def main() -> None:
    faults = read_faults()
    sources = {path: path.read_text() for path in Path(sys.argv[1], "src").rglob("*.[ch]")}
    if len(sys.argv) == 2:
        for name, (old, _) in faults.items():
            locate(sources, name, old)
            print(name)
        return
    if sys.argv[2] not in faults:
        sys.exit(f"there is no fault named {sys.argv[2]}")
    old, new = faults[sys.argv[2]]
    path, match = locate(sources, sys.argv[2], old)
    path.write_text(sources[path][: match.start()] + new + sources[path][match.end() :])
    print(path.relative_to(sys.argv[1]))


if __name__ == "__main__":
    main()
