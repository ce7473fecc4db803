# Turns the output of `sluice-info --config --json` into docs/knobs.md.
def cell: gsub("\\|"; "\\|");

"# Knobs

<!-- `make knobs-doc` writes this page from the table in src/base/config.c. -->

Sluice reads these environment variables when it starts, and `sluice-run` passes them to every
rank. `sluice-info --config` shows the values in effect.

- A size may be written `64k`, `64K`, `64KiB` or `65536`. A time is in seconds unless it has a unit.
- Names and keywords ignore case and stray spaces. An empty value means the default.
- A bad value stops the start-up, with a message that says what the variable takes.
- An unknown `SLUICE_*` name draws one warning, which suggests the nearest real one.

| Variable | Default | Takes | Meaning |
|---|---|---|---|",
(.knobs[] | "| `\(.name)` | \(if .default == "" then "unset" else "`\(.default)`" end) | \(.accepts | cell) | \(.help | cell) |")
