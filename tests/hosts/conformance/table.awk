# Counts the latest verdict of each chosen test, by suite and host, and fails if one is FAIL.
# Give it the journal, and then "-" for the list of chosen tests.

BEGIN {
    columns = split("pass,scaled,skip,own,tcp,FAIL,cut,", verdicts, ",")
    format = "%-9s %-10s %7s %12s %8s %10s %10s %7s %10s %8s\n"
}

FILENAME != "-" {
    split($0, field, "\t")
    latest[field[1] " " field[2] " " field[3]] = field[4]
    next
}

{
    $1 = $1
    row = $1 " " $2
    if (!(row in seen))
        rows[++row_count] = row
    seen[row]
    count[row, latest[$0]]++
    if (latest[$0] == "FAIL")
        failures = failures "failed: " $0 "\n"
}

END {
    printf format, "suite", "host", "passed", "passed with", "skipped", "fail on", "fail on", "FAILED", "cut short", "not run"
    printf format, "", "", "", "fewer draws", "", "own too", "tcp too", "", "", ""
    for (i = 1; i <= row_count; i++) {
        split(rows[i], name, " ")
        for (j = 1; j <= columns; j++)
            n[j] = count[rows[i], verdicts[j]] + 0
        printf format, name[1], name[2], n[1], n[2], n[3], n[4], n[5], n[6], n[7], n[8]
    }
    printf "%s", failures
    exit failures != ""
}
