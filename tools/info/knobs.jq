# Turns the output of `sluice-info --config --json` into docs/knobs.md.
def cell: gsub("\\|"; "\\|");

"# Knobs

<!-- `make knobs-doc` writes this page from the table in src/base/config.c. -->

Sluice reads these when it starts: from the environment, which `sluice-run` passes to every rank, and
below that from [the user's and the site's `sluice.conf`](site.md#set-it-once). `sluice-info --config`
shows the values in effect, and where each came from.

- A size may be written `64k`, `64K`, `64KiB` or `65536`. A time is in seconds unless it has a unit.
- Names and keywords ignore case and stray spaces. An empty value means the default.
- A bad value stops the start-up, with a message that says what the variable takes.
- An unknown `SLUICE_*` name draws one warning, which suggests the nearest real one. Those that module
  files set, such as `SLUICE_ROOT`, `SLUICE_DIR` and `SLUICE_VERSION`, draw none.

| Variable | Default | Takes | Meaning |
|---|---|---|---|",
(.knobs[] | "| `\(.name)` | \(if .default == "" then "unset" else "`\(.default)`" end) | \(.accepts | cell) | \(.help | cell) |")
