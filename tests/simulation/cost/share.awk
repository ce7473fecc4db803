# Reads one callgrind profile of instructions.c, and prints its figure's name and Sluice's
# instructions per repetition: the calls to the API, less the calls that those make to the adapter.
/^desc: Trigger: Client Request: / { name = $5; rounds = $6 }
/^fl=/ { caller = $0; file = $0 }
/^f[ie]=/ { file = $0 }
/^cf[il]=/ { callee_file = $0 }
/^cfn=/ { callee = $0 }
/^calls=/ {
    getline
    if (callee_file == "") callee_file = file
    if (caller ~ /tests\/simulation\/cost\// && callee ~ /^cfn=sluice_/) total += $2
    else if (caller !~ /tests\/simulation\// && callee_file ~ /tests\/simulation\/fabric\//) adapter += $2
    callee_file = ""
}
END {
    if (name == "") exit
    if (!total || !adapter) exit 1
    printf "%s %.0f\n", name, (total - adapter) / rounds
}
